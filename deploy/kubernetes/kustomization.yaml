# An edge on each machine of a pool that runs nothing else:
#   kubectl label node NAME menshen/pool=edge
#   kubectl taint node NAME menshen/pool=edge:NoSchedule
# The secret has nats.pem, nats.password, and a join token for each pod:
#   kubectl -n menshen create secret generic menshen-edge --from-file=nats.pem --from-file=nats.password \
#     --from-file=edge-0.token --from-file=edge-1.token
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: menshen
resources: [edge.yaml]
configMapGenerator:
  - name: menshen-edge
    files: [edge.toml]
images:
  - { name: menshen, newName: registry.example.com/menshen, newTag: 0.2.0 }
# For an image that was built with the wgpu feature:
# patches: [{ path: gpu.yaml }]
