{{- $part := list . "worker" -}}
{{- $worker := .Values.worker -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "bilatera.metadata" $part | nindent 2 }}
spec:
  {{- if not $worker.keda.enabled }}
  {{- include "bilatera.replicas" (list . $worker.replicas) | nindent 2 }}
  {{- end }}
  # Jobs wait while a worker is unavailable, so a rollout needs no surge pod.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}
  selector:
    matchLabels: {{- include "bilatera.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bilatera.selector" $part | nindent 8 }}
      annotations: {{- include "bilatera.scraped" 9465 | nindent 8 }}
    spec:
      {{- include "bilatera.jobsPod" $part | nindent 6 }}
      terminationGracePeriodSeconds: {{ $worker.terminationGracePeriodSeconds }}
      containers:
        - name: worker
          {{- include "bilatera.container" . | nindent 10 }}
          command: [bilatera, worker]
          {{- $triton := printf "%s:8001" (include "bilatera.name" (list . "triton")) }}
          {{- $own := dict "concurrency" $worker.concurrency "threads" 1 "triton" $triton "triton-ca" "/srv/triton-ca/ca.crt" }}
          {{- include "bilatera.jobsEnvironment" (list . $own $worker.settings) | nindent 10 }}
          ports: [{name: metrics, containerPort: 9465}]
          {{- include "bilatera.probes" "metrics" | nindent 10 }}
          resources: {{ toJson $worker.resources }}
          volumeMounts:
            {{- include "bilatera.jobsMounts" . | nindent 12 }}
            - {name: triton-ca, mountPath: /srv/triton-ca, readOnly: true}
      volumes:
        {{- include "bilatera.jobsVolumes" $part | nindent 8 }}
        {{- include "bilatera.ca" (list "triton-ca" (include "bilatera.tlsSecret" (list . "triton"))) | nindent 8 }}
{{- if $worker.keda.enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "bilatera.metadata" $part | nindent 2 }}
  {{- if .Values.maintenance }}
  # The autoscaler owns the Deployment's replicas, so Helm may not set them.
  annotations: {autoscaling.keda.sh/paused-replicas: "0"}
  {{- end }}
spec:
  scaleTargetRef: {name: {{ include "bilatera.name" $part }}}
  minReplicaCount: {{ $worker.replicas }}
  maxReplicaCount: {{ $worker.keda.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "worker.keda.enabled needs worker.keda.prometheusUrl" $worker.keda.prometheusUrl | quote }}
        # Every gateway reports the same queues.
        query: sum(max by (queue) (bilatera_queue_depth{namespace="{{ .Release.Namespace }}"}))
        threshold: {{ quote $worker.keda.jobsPerReplica }}
        ignoreNullValues: "false"
{{- end }}
