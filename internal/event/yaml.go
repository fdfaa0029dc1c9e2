package event

import nodev1 "github.com/juneau-top/juneau-top/api/node/v1"

// AppendEventYAML appends the fields of [AppendEvent] as one YAML document,
// which starts with "---" and ends with a newline.
func AppendEventYAML(b []byte, node string, e *nodev1.Event) []byte {
	return toYAML(AppendEvent(b, node, e), len(b))
}

// AppendLossYAML appends the fields of [AppendLoss] as one YAML document.
func AppendLossYAML(b []byte, node string, loss *nodev1.Loss) []byte {
	return toYAML(AppendLoss(b, node, loss), len(b))
}

// toYAML rewrites the flat JSON object at b[start:] in block style. Values stay
// as they are, since YAML reads JSON's, and quotes keep rule "100" a string. A YAML
// library would sort the fields, and allocate for each.
func toYAML(b []byte, start int) []byte {
	end := len(b)
	b = append(b, "---\n"...)
	inKey, inString := true, false
	for i := start + 1; i < end-1; i++ {
		switch c := b[i]; {
		case inKey && c == '"':
		case inKey && c == ':':
			b, inKey = append(b, ": "...), false
		case !inString && c == ',':
			b, inKey = append(b, '\n'), true
		case inString && c == '\\':
			b = append(b, c, b[i+1])
			i++
		default:
			inString = inString != (c == '"')
			b = append(b, c)
		}
	}
	b = append(b, '\n')
	return append(b[:start], b[end:]...)
}
