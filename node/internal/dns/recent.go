package dns

// recent is a map that forgets what has not been used lately. It holds two
// generations, and drops the older when the newer is full. The zero value is empty.
type recent[K comparable, V any] struct {
	newer, older map[K]V
}

func (r *recent[K, V]) get(key K) (V, bool) {
	if v, ok := r.newer[key]; ok {
		return v, true
	}
	v, ok := r.older[key]
	return v, ok
}

// put keeps at most limit entries, and at least the latest half of that.
func (r *recent[K, V]) put(key K, v V, limit int) {
	if len(r.newer) >= limit/2 || r.newer == nil {
		if _, ok := r.newer[key]; !ok {
			r.newer, r.older = map[K]V{}, r.newer
		}
	}
	r.newer[key] = v
}

// shrink applies a limit that may be lower than before.
func (r *recent[K, V]) shrink(limit int) {
	if len(r.newer)+len(r.older) > limit {
		r.older = nil
	}
	if len(r.newer) <= limit/2 {
		return
	}
	kept := make(map[K]V, limit/2)
	for key, v := range r.newer {
		if len(kept) < limit/2 {
			kept[key] = v
		}
	}
	r.newer = kept
}
