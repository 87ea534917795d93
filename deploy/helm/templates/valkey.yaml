{{- if include "gateway.runsValkey" . }}
{{- $valkey := .Values.responseStore.valkey }}
{{- $both := list . "valkey" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gateway.valkeyMetadata" . | nindent 2 }}
spec:
  replicas: 1
  # Two at once would each hold half of the responses.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "gateway.selector" $both | nindent 6 }}
  template:
    metadata:
      # No version among these, since a new chart alone is no reason to lose the responses.
      labels:
        {{- include "gateway.selector" $both | nindent 8 }}
    spec:
      {{- include "gateway.podBasics" (list . (pick .Values.gateway "podSecurityContext" "nodeSelector" "tolerations" "priorityClassName")) | nindent 6 }}
      containers:
        - name: valkey
          {{- include "gateway.imageOf" (list $valkey.image "") | nindent 10 }}
          command: [valkey-server]
          args: [--port, "6379", --save, "", --maxmemory, {{ quote $valkey.maxMemory }}, --maxmemory-policy, allkeys-lru, --protected-mode, "no"]
          securityContext: {{ toJson .Values.gateway.securityContext }}
          resources: {{ toJson $valkey.resources }}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gateway.valkeyMetadata" . | nindent 2 }}
spec:
  selector:
    {{- include "gateway.selector" $both | nindent 4 }}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
# It holds users' conversations and asks for no password, so this does not wait for networkPolicy.enabled.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gateway.valkeyMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gateway.selector" $both | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 6379, protocol: TCP}
      from:
        - podSelector:
            matchLabels:
              {{- include "gateway.selector" (list . "gateway") | nindent 14 }}
{{- end }}
