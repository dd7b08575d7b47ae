# Write tokens.env beside this file, name your images below, and run: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - learner.yaml
  - simulators.yaml

images:
  - name: thrust-rl-learner-gpu
    newName: thrust-rl-learner-gpu
    newTag: latest
  - name: thrust-rl-simulator
    newName: thrust-rl-simulator
    newTag: latest

configMapGenerator:
  # Any THRUST_RL_* setting. The learner and the simulators get the same.
  - name: thrust-rl-settings
    literals:
      - THRUST_RL_ENV=CartPole-v1

secretGenerator:
  # Two lines: THRUST_RL_TOKEN=... and THRUST_RL_ADMIN_TOKEN=...
  - name: thrust-rl-tokens
    envs:
      - tokens.env
