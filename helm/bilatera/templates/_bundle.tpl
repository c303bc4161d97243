{{/* A site's own bundle is copied into each pod that needs it, so that a running pod's models never change. */}}

{{- define "bilatera.ownBundle" -}}
{{ or .Values.bundle.image .Values.bundle.existingClaim }}
{{- end }}

{{- define "bilatera.bundleCopier" -}}
{{- if include "bilatera.ownBundle" . }}
{{- $from := .Values.bundle.image | empty | ternary "/srv/bundle-source" "" }}
- name: bundle
  image: {{ .Values.bundle.image | default (include "bilatera.image" .) | quote }}
  command: [cp, -RL, {{ printf "%s%s/." $from .Values.bundle.path | quote }}, /srv/bundle]
  {{- include "bilatera.confined" . | nindent 2 }}
  {{- include "bilatera.small" . | nindent 2 }}
  volumeMounts:
    - {name: bundle, mountPath: /srv/bundle}
    {{- if $from }}
    - {name: bundle-source, mountPath: {{ $from }}, readOnly: true}
    {{- end }}
{{- end }}
{{- end }}

{{- define "bilatera.bundleMount" -}}
{{- if include "bilatera.ownBundle" . }}
- {name: bundle, mountPath: /srv/bundle, readOnly: true}
{{- end }}
{{- end }}

{{- define "bilatera.bundleVolumes" -}}
{{- if and .Values.bundle.image .Values.bundle.existingClaim }}
{{- fail "give bundle.image or bundle.existingClaim, not both" }}
{{- end }}
{{- if include "bilatera.ownBundle" . }}
- {name: bundle, emptyDir: {}}
{{- end }}
{{- with .Values.bundle.existingClaim }}
- name: bundle-source
  persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
{{- end }}
{{- end }}
