# A whole GPU: on a shared one, a door would wait for someone else's work.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: edge }
spec:
  template:
    spec:
      containers:
        - name: menshen
          env:
            # Vulkan is among the graphics libraries.
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "graphics,utility" }
          resources:
            requests: { nvidia.com/gpu: 1 }
            limits: { nvidia.com/gpu: 1 }
