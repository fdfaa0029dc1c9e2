package table

// Seek moves the cursor to the next row that matches, downwards for a step of 1
// and upwards for -1, round the ends. It reports whether there is one.
func (t *Table[R]) Seek(step int, matches func(R) bool) bool {
	current := t.current.Load()
	n := len(current.shown)
	for i := 1; i <= n; i++ {
		if at := (t.cursor + n + i*step) % n; matches(current.at(at).row) {
			t.cursor = at
			return true
		}
	}
	return false
}
