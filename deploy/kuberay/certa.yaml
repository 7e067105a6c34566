# Certa on KubeRay, over a bucket. docs/scaling.md says what to change before you apply it.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: certa
spec:
  headGroupSpec:
    rayStartParams:
      # A node that offers no CPU gets no segments and no builds.
      num-cpus: "0"
      include-dashboard: "false"
      disable-usage-stats: "true"
    template:
      spec:
        containers:
          - name: head
            image: certa-ray
            envFrom: [{secretRef: {name: certa}}]
            ports: [{name: gcs-server, containerPort: 6379}]
            # KubeRay's own probes need programs that the image lacks.
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 60}
            resources:
              limits: {cpu: "1", memory: 4Gi}
  workerGroupSpecs:
    - groupName: nodes
      replicas: 3
      minReplicas: 2
      maxReplicas: 32
      rayStartParams:
        node-manager-port: "6380"
      template:
        spec:
          securityContext: {fsGroup: 10001}
          containers:
            - name: node
              image: certa-ray
              envFrom: [{secretRef: {name: certa}}]
              readinessProbe: {tcpSocket: {port: 6380}}
              livenessProbe: {tcpSocket: {port: 6380}, initialDelaySeconds: 60}
              resources:
                limits: {cpu: "8", memory: 32Gi}
              volumeMounts: [{name: local, mountPath: /var/lib/certa}]
          volumes: [{name: local, emptyDir: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: certa
spec:
  replicas: 2
  selector:
    matchLabels: {app: certa}
  template:
    metadata:
      labels: {app: certa}
    spec:
      securityContext: {fsGroup: 10001}
      terminationGracePeriodSeconds: 30
      containers:
        - name: server
          image: certa-ray
          command:
            - sh
            - -c
            - ray start --address=certa-head-svc:6379 --num-cpus=0 && exec certa serve
          envFrom: [{secretRef: {name: certa}}]
          env:
            - {name: CERTA_DATA, value: "s3://my-bucket/search"}
            - {name: CERTA_RAY, value: auto}
            - {name: CERTA_STALENESS_SECONDS, value: "1"}
            - {name: CERTA_CACHE_SIZE, value: 12GiB}
            - {name: CERTA_DISK_CACHE_SIZE, value: 200GiB}
            - {name: CERTA_API_KEYS, value: /secrets/keys.toml}
            - {name: CERTA_TLS_CERT, value: /secrets/server.pem}
            - {name: CERTA_TLS_KEY, value: /secrets/server.key}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources:
            limits: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: local, mountPath: /var/lib/certa}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: object-store, mountPath: /dev/shm}
      volumes:
        - {name: local, emptyDir: {}}
        - {name: secrets, secret: {secretName: certa-access}}
        - {name: object-store, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  name: certa
spec:
  selector: {app: certa}
  ports: [{name: grpc, port: 50051}]
