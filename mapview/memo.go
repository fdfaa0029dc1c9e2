//go:build linux

package mapview

import "github.com/juneau-top/juneau-top/bpf"

const (
	// maxRemembered bounds a memo when a table is full of strangers' addresses.
	maxRemembered = 1 << 16
	recentBits    = 9
)

// memo remembers the agent's answers for the length of a dump.
type memo[K comparable, V any] struct {
	ask     func(K) V
	answers map[K]V
	// recent spares most rows the map, which would be a large part of their cost.
	recent [1 << recentBits]struct {
		key    K
		filled bool
		answer V
	}
}

// find returns the answer for a key. The number must follow from the key, and differ for most keys.
func (m *memo[K, V]) find(key K, number uint64) V {
	const goldenRatio = 0x9e3779b97f4a7c15
	slot := &m.recent[number*goldenRatio>>(64-recentBits)]
	if !slot.filled || slot.key != key {
		slot.key, slot.filled, slot.answer = key, true, m.recall(key)
	}
	return slot.answer
}

func (m *memo[K, V]) recall(key K) V {
	answer, ok := m.answers[key]
	if !ok {
		if m.answers == nil || len(m.answers) == maxRemembered {
			m.answers = map[K]V{}
		}
		answer = m.ask(key)
		m.answers[key] = answer
	}
	return answer
}

// byID is a memo of what ids stand for.
type byID[K uint32 | uint64] struct{ memo[K, string] }

func (m *byID[K]) get(id K) string { return m.find(id, uint64(id)) }

// qualified is an address with its Vpc, and perhaps a port and a protocol.
type qualified struct {
	addr bpf.Address
	by   uint64
}

// byAddress is a memo of what addresses stand for.
type byAddress[V any] struct{ memo[qualified, V] }

func (m *byAddress[V]) get(key qualified) V {
	// Addresses differ most in their last bytes, which are the top of the word.
	last := key.addr.Halves[1]
	return m.find(key, key.addr.Halves[0]^last^last>>40^key.by<<24)
}
