# A snapshot runs only on the kind of CPU that made it, so each kind of node needs a builder.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: souk-builder
spec:
  replicas: 1
  # Two builders on one node would share a cgroup, which is named after the data folder.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: souk-builder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: souk-builder}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {souk/builder: "true"}
      terminationGracePeriodSeconds: 120
      containers:
        - name: builder
          image: souk
          args: [builder, --config=/etc/souk/builder/config.yaml, --status-listen=0.0.0.0:7687]
          env:
            - {name: SOUK_CACHE, value: /var/cache/souk}
          ports:
            - {name: status, containerPort: 7687}
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            initialDelaySeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            # The VMs are in cgroups of their own, which the scheduler does not see.
            requests: {cpu: "2", memory: 4Gi}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: config, mountPath: /etc/souk/builder, readOnly: true}
            - {name: data, mountPath: /var/lib/souk-builder}
            - {name: base, mountPath: /var/cache/souk}
      volumes:
        - name: config
          secret: {secretName: souk-builder}
        - name: data
          emptyDir: {}
        - name: base
          hostPath: {path: /var/cache/souk, type: DirectoryOrCreate}
