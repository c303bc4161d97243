{{- $bridge := .Values.bridge -}}
{{- if $bridge.allowedCallers }}
{{- $part := list . "bridge" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "bilatera.metadata" $part | nindent 2 }}
spec:
  {{- include "bilatera.replicas" (list . 1) | nindent 2 }}
  serviceName: {{ include "bilatera.name" $part }}
  # Otherwise a pod that a wrong setting keeps from starting would never be replaced.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "bilatera.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bilatera.selector" $part | nindent 8 }}
      annotations: {{- include "bilatera.scraped" 9466 | nindent 8 }}
    spec:
      {{- include "bilatera.pod" $part | nindent 6 }}
      terminationGracePeriodSeconds: 120
      containers:
        - name: bridge
          {{- include "bilatera.container" . | nindent 10 }}
          command: [bilatera, pacs]
          env:
            {{- $own := dict
              "spool" "/srv/spool/bridge"
              "server" (printf "%s:50051" (include "bilatera.name" (list . "gateway")))
              "ca" "/srv/gateway-ca/ca.crt"
              "dicom-host" "0.0.0.0"
              "metrics-host" "0.0.0.0"
              "allowed-callers" (join "," $bridge.allowedCallers) }}
            {{- include "bilatera.settings" (list $own $bridge.settings) | nindent 12 }}
            {{- include "bilatera.secretVariable" (list "BILATERA_TOKEN" (include "bilatera.credentials" .) "bridge-token") | nindent 12 }}
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: metrics, containerPort: 9466}
          {{- include "bilatera.probes" "metrics" | nindent 10 }}
          resources: {{ toJson $bridge.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /srv/tmp}
            - {name: spool, mountPath: /srv/spool}
            - {name: gateway-ca, mountPath: /srv/gateway-ca, readOnly: true}
            {{- if $bridge.existingSecret }}
            - {name: pacs, mountPath: /srv/pacs, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "bilatera.claim" (list . "spool") | nindent 8 }}
        {{- include "bilatera.ca" (list "gateway-ca" (include "bilatera.tlsSecret" (list . "gateway"))) | nindent 8 }}
        {{- with $bridge.existingSecret }}
        - {name: pacs, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
{{ include "bilatera.service" $part }}
  ports: [{name: dicom, port: 11112, targetPort: dicom}]
{{- else if $bridge.settings }}
{{- fail "bridge.settings has no effect until bridge.allowedCallers names a caller" }}
{{- end }}
