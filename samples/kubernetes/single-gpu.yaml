# One GPU, with checkpoints on the volume of volume.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 3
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
          values: [75]
  template:
    spec:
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
          command: [/opt/cairn/samples/train, --until-epoch, "50", --device, gpu]
          env:
            - name: CKPT_DIR
              value: /checkpoints # Or gs://bucket/prefix with Workload Identity, and no volume.
            - name: DJL_CACHE_DIR # On the volume, PyTorch for CUDA is downloaded once and not by every pod.
              value: /checkpoints/.djl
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
