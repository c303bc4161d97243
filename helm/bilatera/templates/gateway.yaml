{{- $part := list . "gateway" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "bilatera.metadata" $part | nindent 2 }}
spec:
  {{- include "bilatera.replicas" (list . .Values.gateway.replicas) | nindent 2 }}
  {{- if include "bilatera.pinned" . }}
  # The one node may have no room for a surge pod. Clients and the bridge retry.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "bilatera.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bilatera.selector" $part | nindent 8 }}
      annotations:
        {{- include "bilatera.scraped" 9464 | nindent 8 }}
        bilatera/hosts: {{ join "," .Values.tls.gatewayHosts | quote }}
    spec:
      {{- include "bilatera.jobsPod" $part | nindent 6 }}
      terminationGracePeriodSeconds: 120
      containers:
        - name: gateway
          {{- include "bilatera.container" . | nindent 10 }}
          command: [bilatera, gateway]
          {{- $own := dict "host" "0.0.0.0" "tls-cert" "/srv/tls/tls.crt" "tls-key" "/srv/tls/tls.key" "tokens-file" "/srv/tokens/tokens" }}
          {{- include "bilatera.jobsEnvironment" (list . $own .Values.gateway.settings) | nindent 10 }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          {{- include "bilatera.probes" "grpc" | nindent 10 }}
          resources: {{ toJson .Values.gateway.resources }}
          volumeMounts:
            {{- include "bilatera.jobsMounts" . | nindent 12 }}
            - {name: tls, mountPath: /srv/tls, readOnly: true}
            - {name: tokens, mountPath: /srv/tokens, readOnly: true}
      volumes:
        {{- include "bilatera.jobsVolumes" $part | nindent 8 }}
        - name: tls
          secret: {secretName: {{ include "bilatera.tlsSecret" $part | quote }}}
        - name: tokens
          secret: {secretName: {{ include "bilatera.credentials" . | quote }}, items: [{key: tokens, path: tokens}]}
---
{{ include "bilatera.service" $part }}
  ports: [{name: grpc, port: 50051, targetPort: grpc, appProtocol: tls}]
