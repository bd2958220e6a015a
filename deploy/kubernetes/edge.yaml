apiVersion: v1
kind: Namespace
metadata: { name: menshen }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: edge }
spec:
  replicas: 2
  serviceName: edge-pods
  selector:
    matchLabels: { app.kubernetes.io/name: menshen-edge }
  template:
    metadata:
      labels: { app.kubernetes.io/name: menshen-edge }
    spec:
      nodeSelector: { menshen/pool: edge }
      tolerations:
        - { key: menshen/pool, operator: Equal, value: edge, effect: NoSchedule }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: menshen-edge }
      automountServiceAccountToken: false
      # Longer than limits.drain_timeout.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        # Or each start would open the keys to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: menshen
          image: menshen
          args: [serve, --config, /etc/menshen/edge.toml, --data-dir, data]
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: https, containerPort: 8443, protocol: TCP }
            - { name: quic, containerPort: 8443, protocol: UDP }
            - { name: admin, containerPort: 9901, protocol: TCP }
          # Equal, for guaranteed QoS. Whole cores are pinned under the static CPU manager.
          resources:
            requests: { cpu: "4", memory: 4Gi }
            limits: { cpu: "4", memory: 4Gi }
          startupProbe:
            httpGet: { path: /healthz, port: admin, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin, scheme: HTTPS }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin, scheme: HTTPS }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/menshen }
            - { name: key, mountPath: /var/lib/menshen-key }
            - { name: scratch, mountPath: /tmp }
            - { name: config, mountPath: /etc/menshen, readOnly: true }
            - { name: nats, mountPath: /run/menshen, readOnly: true }
            - { name: tokens, mountPath: /run/join.token, subPathExpr: $(POD).token, readOnly: true }
      volumes:
        - { name: scratch, emptyDir: {} }
        - { name: config, configMap: { name: menshen-edge } }
        - { name: tokens, secret: { secretName: menshen-edge } }
        - name: nats
          secret:
            secretName: menshen-edge
            items: [{ key: nats.pem, path: nats.pem }, { key: nats.password, path: nats.password }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 20Gi } }
    # The master key, so that a snapshot of the data cannot be read.
    - metadata: { name: key }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 1Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: edge-pods }
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: menshen-edge }
  ports: [{ name: admin, port: 9901, targetPort: admin }]
---
apiVersion: v1
kind: Service
metadata: { name: edge }
spec:
  type: LoadBalancer
  # Keeps clients' addresses, and spares a hop.
  externalTrafficPolicy: Local
  selector: { app.kubernetes.io/name: menshen-edge }
  # The port is the listener's, because that is what Alt-Svc tells clients.
  ports:
    - { name: https, port: 8443, targetPort: https, protocol: TCP }
    - { name: quic, port: 8443, targetPort: quic, protocol: UDP }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: edge }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: menshen-edge }
