# Two ranks on spot GPU nodes. The headless Service gives rank 0 its name.
apiVersion: v1
kind: Service
metadata:
  name: train-distributed
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train-distributed
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-distributed
  labels:
    kueue.x-k8s.io/queue-name: user-queue # Without Kueue, this label does nothing.
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # Neither losing the node nor saving on SIGTERM counts against backoffLimit.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      - action: Ignore
        onExitCodes:
          containerName: train
          operator: In
          values: [75, 76] # 76 is a rank whose peer has died or not come yet. The peer's own failure is what counts.
  template:
    spec:
      subdomain: train-distributed
      nodeSelector:
        cloud.google.com/gke-spot: "true"
      tolerations:
        - key: cloud.google.com/gke-spot
          operator: Exists
          effect: NoSchedule
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      initContainers:
        # fsGroup does not apply to most ReadWriteMany volumes. Where pods may not run as root, remove this,
        # and give the volume to user 1000 beforehand.
        - name: own-volume
          image: cairn-samples
          command: [chown, "1000:1000", /checkpoints]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - name: checkpoints
              mountPath: /checkpoints
      containers:
        - name: train
          image: cairn-samples # Build samples/container/Containerfile, and name your copy here.
          # A total, so that a restart does not add epochs.
          command: [/opt/cairn/samples/train-distributed, --until-epoch, "8", --device, gpu, --sharded]
          env:
            - name: CKPT_DIR
              value: /checkpoints # Or gs://bucket/prefix with Workload Identity, and no volume.
            - name: DJL_CACHE_DIR # On the volume, PyTorch for CUDA is downloaded once and not by every pod.
              value: /checkpoints/.djl
            - name: WORLD_SIZE # An Indexed Job sets the rank, but not this.
              value: "2"
            - name: MASTER_ADDR
              value: train-distributed-0.train-distributed
          resources:
            limits:
              nvidia.com/gpu: 1
              memory: 8Gi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - name: checkpoints
              mountPath: /checkpoints
            - name: tmp # For the JVM, and for native libraries that unpack themselves.
              mountPath: /tmp
      volumes:
        - name: checkpoints
          persistentVolumeClaim:
            claimName: checkpoints
        - name: tmp
          emptyDir: {}
