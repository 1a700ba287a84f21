# jsedd on one v5e-64 slice in GKE. Set the image, the service account and the workdir, then `kubectl apply -f` it.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jsedd
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool # A slice is a node pool.
spec:
  failurePolicy:
    maxRestarts: 3 # For crashes, which match no rule.
    rules:
      - name: badInput
        action: FailJobSet
        onJobFailureReasons: [PodFailurePolicy]
        onJobFailureMessagePatterns: ["exit code 2 "]
      - name: preempted
        action: RestartJobSetAndIgnoreMaxRestarts
        onJobFailureReasons: [PodFailurePolicy]
  replicatedJobs:
    - name: slice
      replicas: 1 # Slices.
      template:
        spec:
          parallelism: 16 # Hosts a slice: the topology's chips over the chips a host.
          completions: 16
          completionMode: Indexed
          backoffLimit: 0 # Hosts restart together, never alone.
          podFailurePolicy:
            rules:
              - action: FailJob
                onPodConditions: [{ type: DisruptionTarget, status: "True" }]
              - action: FailJob
                onExitCodes: { containerName: jsedd, operator: In, values: [2, 75] }
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 300 # To save after SIGTERM. A spot node allows less.
              serviceAccountName: SERVICE_ACCOUNT
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
                cloud.google.com/gke-tpu-topology: 8x8
              containers:
                - name: jsedd
                  image: IMAGE
                  command: [jsedd] # No shell in between, which would swallow SIGTERM.
                  args: [train, --config, small, --workdir, "gs://BUCKET/runs/small", --distributed]
                  ports:
                    - containerPort: 8471 # Between the hosts of a slice.
                    - containerPort: 8080 # Between slices.
                  resources:
                    limits:
                      google.com/tpu: 4
