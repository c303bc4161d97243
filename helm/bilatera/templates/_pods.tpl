{{/* What all pods share. */}}

{{- define "bilatera.pod" -}}
{{- $ := first . -}}
{{- $part := get $.Values (last .) | default dict -}}
{{- if and (include "bilatera.pinned" $) (has (last .) (list "gateway" "worker")) -}}
{{- /* The gateway or a worker, whichever starts first, chooses the node for both. */ -}}
{{- $part = dict
  "nodeSelector" (merge dict $.Values.worker.nodeSelector $.Values.gateway.nodeSelector)
  "tolerations" (concat $.Values.worker.tolerations $.Values.gateway.tolerations | uniq) -}}
{{- end -}}
serviceAccountName: {{ include "bilatera.name" (list $ "pods") }}
automountServiceAccountToken: false
# Kubernetes would set variables such as BILATERA_GATEWAY_PORT, which read as misspelt settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
nodeSelector: {{ $part.nodeSelector | default dict | toJson }}
{{- $tolerations := $part.tolerations | default list }}
{{- if $part.gpu }}
{{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
tolerations: {{ toJson $tolerations }}
{{- end }}

{{- define "bilatera.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "bilatera.container" -}}
image: {{ include "bilatera.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "bilatera.confined" . }}
{{- end }}

{{- define "bilatera.small" -}}
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {cpu: "1", memory: 1Gi}
{{- end }}

{{- define "bilatera.scraped" -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ quote . }}
{{- end }}

{{/* Probes test only the part's own port, so that another part's outage restarts nothing. */}}
{{- define "bilatera.probes" -}}
startupProbe: {tcpSocket: {port: {{ . }}}, periodSeconds: 3, failureThreshold: 200}
readinessProbe: {tcpSocket: {port: {{ . }}}, periodSeconds: 10, timeoutSeconds: 5}
livenessProbe: {tcpSocket: {port: {{ . }}}, periodSeconds: 30, timeoutSeconds: 10, failureThreshold: 5}
{{- end }}

{{/* Settings as BILATERA_* variables. Takes the chart's own settings, then the user's. */}}
{{- define "bilatera.settings" -}}
- {name: HOME, value: /srv/tmp}
- {name: TMPDIR, value: /srv/tmp}
- {name: NUMBA_CACHE_DIR, value: /srv/tmp/numba}
{{- range $name, $value := mergeOverwrite (deepCopy (first .)) (last .) }}
- name: BILATERA_{{ $name | upper | replace "-" "_" }}
  {{- /* toJson keeps a large number from becoming 1e+06, and Kubernetes would expand $(NAME). */}}
  value: {{ kindIs "string" $value | ternary (toString $value) (toJson $value) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}

{{- define "bilatera.secretVariable" -}}
- name: {{ index . 0 }}
  valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}}
{{- end }}

{{/* A client's volume with a server's CA, and not its key. Takes the volume's name and the secret's. */}}
{{- define "bilatera.ca" -}}
- name: {{ first . }}
  secret: {secretName: {{ last . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}

{{- define "bilatera.replicas" -}}
replicas: {{ (first .).Values.maintenance | ternary 0 (last .) }}
{{- end }}

{{/* The spec of a Service that may be exposed, without its ports. */}}
{{- define "bilatera.service" -}}
{{- $service := (get (first .).Values (last .)).service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "bilatera.metadata" . | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  # Keeps each caller's own address, for allowFrom, allowedCallers and the audit log.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "bilatera.selector" . | nindent 4 }}
{{- end }}
