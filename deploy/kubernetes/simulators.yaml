# A Job, and not a Deployment, which would restart simulators for ever once the run is finished.
# Scale it with: kubectl patch job thrust-rl-simulators -p '{"spec": {"parallelism": 16}}'
apiVersion: batch/v1
kind: Job
metadata:
  name: thrust-rl-simulators
spec:
  parallelism: 4
  backoffLimit: 1000
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      - action: FailJob
        onExitCodes:
          operator: In
          values: [2]
  template:
    metadata:
      labels:
        app.kubernetes.io/name: thrust-rl-simulator
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      terminationGracePeriodSeconds: 3600 # it ends its step and sends it, and stops by itself if that hangs
      containers:
        - name: simulator
          image: thrust-rl-simulator
          # The learner may have to wait for a GPU.
          args: [simulator, --learner, "thrust-rl-learner:50051", --connect-timeout, 1h, --fail-if-interrupted]
          envFrom:
            - configMapRef:
                name: thrust-rl-settings
          env:
            - name: THRUST_RL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: thrust-rl-tokens
                  key: THRUST_RL_TOKEN
          resources:
            requests:
              cpu: "1"
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
          # Ready means connected. There is no liveness probe, since a restart brings no learner back.
          readinessProbe:
            exec:
              command: [sh, -c, "find /tmp/alive -newermt '20 seconds ago' | grep -q ."]
            timeoutSeconds: 5
