package flows

import (
	"slices"

	"github.com/juneau-top/juneau-top/internal/client/traffic"
)

// side is the callers or the callees on a map.
type side struct {
	callers bool
	// edges are worst first, except that those of one neighbour stay together.
	edges []*row
	// neighbours counts the ends, and failing those with failures.
	neighbours, failing int
	// rate sums the edges' new flows a second.
	rate float64
	// edges[top:end] are on the screen.
	cursor, top, end int
}

// newSide picks an end's callers or callees from rows, which are worst first. match may be nil.
func newSide(rows []*row, centre traffic.End, callers bool, match func(*row) bool) side {
	s := side{callers: callers}
	var groups [][]*row
	places := map[traffic.End]int{}
	for _, r := range rows {
		if callers && r.Dst != centre || !callers && r.Src != centre || match != nil && !match(r) {
			continue
		}
		at, known := places[s.peer(r)]
		if !known {
			at, places[s.peer(r)], groups = len(groups), len(groups), append(groups, nil)
			if r.health >= degraded {
				s.failing++
			}
		}
		groups[at] = append(groups[at], r)
		s.rate += r.perSecond(r.Opened)
	}
	s.edges, s.neighbours = slices.Concat(groups...), len(groups)
	return s
}

func (s *side) noun() string {
	if s.callers {
		return "caller"
	}
	return "callee"
}

// peer returns the neighbour at an edge's far end.
func (s *side) peer(r *row) traffic.End {
	if s.callers {
		return r.Src
	}
	return r.Dst
}

// opens reports whether an edge is the first of its neighbour.
func (s *side) opens(at int) bool { return at == 0 || s.peer(s.edges[at]) != s.peer(s.edges[at-1]) }

// selected returns the edge under the cursor, or nil.
func (s *side) selected() *row {
	if s.cursor >= len(s.edges) {
		return nil
	}
	return s.edges[s.cursor]
}

func (s *side) move(step int) { s.cursor = max(min(s.cursor+step, len(s.edges)-1), 0) }

// seek puts the cursor on an edge, if that is there.
func (s *side) seek(edge *row) {
	if at := slices.IndexFunc(s.edges, func(r *row) bool { return edge != nil && r.id == edge.id }); at >= 0 {
		s.cursor = at
	}
}

// replace takes the edges of next, and keeps the cursor on its edge.
func (s *side) replace(next side) {
	next.cursor, next.top = s.cursor, s.top
	next.move(0)
	next.seek(s.selected())
	*s = next
}

// scroll picks the edges to show in height lines: as many as fit, with the cursor among them.
func (s *side) scroll(g geometry, height int) {
	endFrom := func(top int) int {
		end := top
		for used := 0; end < len(s.edges); end++ {
			if used += g.height(end == top || s.opens(end)); used > height && end > top {
				break
			}
		}
		return end
	}
	// No edge takes less than a line, so a far jump needs no long search.
	s.top = max(min(s.top, s.cursor), s.cursor-height, 0)
	for s.top < s.cursor && endFrom(s.top) <= s.cursor {
		s.top++
	}
	for s.top > 0 && endFrom(s.top-1) == len(s.edges) {
		s.top--
	}
	s.end = endFrom(s.top)
}

// lines returns the height of the edges that are on the screen.
func (s *side) lines(g geometry) (n int) {
	for at := s.top; at < s.end; at++ {
		n += g.height(at == s.top || s.opens(at))
	}
	return n
}
