{{/* Under the key `list`: the arguments of `vllm serve`. Takes the model. */}}
{{- define "gateway.vllmArguments" -}}
{{- $words := list .model (printf "--served-model-name=%s" .name) "--host=0.0.0.0" "--port=8000" -}}
{{- $words = append $words (printf "--tensor-parallel-size=%d" (int .tensorParallelSize)) -}}
{{- $words = append $words (printf "--shutdown-timeout=%d" (int .drainSeconds)) -}}
{{- $words = append $words "--enable-prompt-tokens-details" -}}
{{- /* For token ids together with images, audio and video. An older vLLM would not start with this flag. */}}
{{- if include "gateway.vllmIsAtLeast" (list . "0.32.0") }}
  {{- $words = append $words "--enable-scale-out" }}
{{- end }}
{{- with .revision }}
  {{- $words = concat $words (list (printf "--revision=%s" .) (printf "--tokenizer-revision=%s" .)) }}
{{- end }}
{{- range .args }}
  {{- /* toJson, since Helm would print 1000000 as 1e+06. */}}
  {{- $words = append $words (kindIs "string" . | ternary . (toJson .)) }}
{{- end }}
{{- dict "list" $words | toJson -}}
{{- end }}

{{/* Not empty if the image's tag shows that. Takes (list model version). */}}
{{- define "gateway.vllmIsAtLeast" -}}
{{- $tag := (first .).image.tag -}}
{{- $version := regexFind `^v\d+\.\d+\.\d+` $tag | default "0.0.0" -}}
{{- if or (regexMatch "^(latest|nightly)" $tag) (semverCompare (print ">=" (last .)) $version) }}true{{ end -}}
{{- end }}

{{/* Each flag's last value, by its name with dashes. A dotted field stays part of the name. Takes the arguments. */}}
{{- define "gateway.vllmFlags" -}}
{{- $flags := dict -}}
{{- $waiting := "" -}}
{{- range $word := . }}
  {{- if hasPrefix "--" $word }}
    {{- $parts := splitn "=" 2 (trimPrefix "--" $word) }}
    {{- $name := regexFind "^[^.]*" $parts._0 }}
    {{- $waiting = print (replace "_" "-" $name) (trimPrefix $name $parts._0) }}
    {{- if contains "=" $word }}
      {{- $_ := set $flags $waiting $parts._1 }}
      {{- $waiting = "" }}
    {{- end }}
  {{- else if $waiting }}
    {{- $_ := set $flags $waiting $word }}
    {{- $waiting = "" }}
  {{- end }}
{{- end }}
{{- toJson $flags -}}
{{- end }}

{{/* The value of a flag that takes a JSON object, whole or in dotted fields. Takes (list model name). */}}
{{- define "gateway.vllmObject" -}}
{{- $model := first . -}}
{{- $name := last . -}}
{{- $dotted := dict -}}
{{- range $flag, $text := $model.flags }}
  {{- if hasPrefix (print $name ".") $flag }}
    {{- $parsed := printf `{"value": %s}` $text | fromJson }}
    {{- $value := ternary $parsed.value $text (hasKey $parsed "value") }}
    {{- range splitList "." $flag | rest | reverse }}
      {{- $value = dict . $value }}
    {{- end }}
    {{- $dotted = mergeOverwrite $dotted $value }}
  {{- end }}
{{- end }}
{{- $whole := get $model.flags $name | default "{}" | fromJson -}}
{{- if hasKey $whole "Error" }}
  {{- fail (printf "models: the --%s of %q must be a JSON object in quotes, such as '{\"key\": 1}'." $name $model.name) }}
{{- end }}
{{- /* vLLM drops the whole value when it also gets a dotted field. */}}
{{- $dotted | default $whole | toJson -}}
{{- end }}
