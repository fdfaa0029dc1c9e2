package source

import (
	"bytes"
	"math"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// lastWrite returns the field manager that last wrote an object's spec, labels or annotations,
// and when, in Unix seconds. It names none if two wrote in that second.
func lastWrite(object metav1.Object) (manager string, at uint32) {
	for _, entry := range object.GetManagedFields() {
		if entry.Subresource != "" || entry.Time == nil || entry.FieldsV1 == nil {
			continue
		}
		owns := func(field string) bool { return bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(field)) }
		switch written := seconds(*entry.Time); {
		case written < at || !slices.ContainsFunc([]string{`"f:spec"`, `"f:labels"`, `"f:annotations"`}, owns):
		case written > at:
			manager, at = entry.Manager, written
		case entry.Manager != manager:
			manager = ""
		}
	}
	return manager, at
}

func seconds(t metav1.Time) uint32 { return uint32(min(max(t.Unix(), 0), math.MaxUint32)) }
