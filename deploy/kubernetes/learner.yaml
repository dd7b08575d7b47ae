apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: thrust-rl-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: thrust-rl-learner
spec:
  # A finished learner stays only briefly, and must be reachable from its first moment.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: thrust-rl-learner
  ports:
    - name: grpc
      port: 50051
---
apiVersion: batch/v1
kind: Job
metadata:
  name: thrust-rl-learner
spec:
  backoffLimit: 100
  podReplacementPolicy: Failed # the next learner waits until this one has saved and let go of the run
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      - action: FailJob # a wrong config stays wrong
        onExitCodes:
          operator: In
          values: [2]
  template:
    metadata:
      labels:
        app.kubernetes.io/name: thrust-rl-learner
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 3600 # it waits for the simulators' steps in progress, and no longer
      # The Service would otherwise add THRUST_RL_LEARNER_* variables.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: learner
          image: thrust-rl-learner-gpu
          # A Job takes exit code 0 for success, which an evicted learner has not reached.
          args: [learner, --device, cuda, --fail-if-interrupted, --set, linger=15s]
          envFrom:
            - configMapRef:
                name: thrust-rl-settings
            - secretRef:
                name: thrust-rl-tokens
          ports:
            - name: grpc
              containerPort: 50051
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
              nvidia.com/gpu: 1
            limits:
              memory: 8Gi
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
          startupProbe: &serving
            exec:
              command: [sh, -c, "find /tmp/alive -newermt '20 seconds ago' | grep -q ."]
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            tcpSocket:
              port: grpc
          livenessProbe: *serving
          volumeMounts:
            - name: runs
              mountPath: /runs
      volumes:
        - name: runs
          persistentVolumeClaim:
            claimName: thrust-rl-runs
