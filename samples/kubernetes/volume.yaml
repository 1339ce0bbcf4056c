# The store for both Jobs. Pods on different nodes need a storage class that offers ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
