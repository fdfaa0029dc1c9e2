// Package nearest finds what a user probably meant by a name that is unknown.
package nearest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	maxMatches = 5
	// maxListed is how many names are still worth listing in full.
	maxListed = 40
)

// Matches returns the few known names that resemble name, the closest first.
func Matches(name string, known []string) []string {
	name = strings.ToLower(name)
	distance := map[string]int{}
	var matches []string
	for _, k := range known {
		lower := strings.ToLower(k)
		d := edits(name, lower)
		if _, seen := distance[k]; !seen && (d <= max(1, len(name)/3) || name != "" && strings.Contains(lower, name)) {
			distance[k] = d
			matches = append(matches, k)
		}
	}
	slices.SortFunc(matches, func(a, b string) int {
		return cmp.Or(cmp.Compare(distance[a], distance[b]), cmp.Compare(a, b))
	})
	return matches[:min(len(matches), maxMatches)]
}

// edits counts the slips of the finger between a and b. Two neighbours swapped at
// the first difference count as one, or a short name would never be near its typo.
func edits(a, b string) int {
	d := levenshtein.ComputeDistance(a, b)
	for i := range min(len(a), len(b)) - 1 {
		if a[i] == b[i] {
			continue
		}
		if a[i] == b[i+1] && a[i+1] == b[i] {
			return min(d, 1+levenshtein.ComputeDistance(a[i+2:], b[i+2:]))
		}
		break
	}
	return d
}

// Unknown returns the error for a name that is not among the known ones, such as
// `unknown Pod "shop/bd": did you mean shop/db?`.
func Unknown(what, name string, known []string) error {
	if matches := Matches(name, known); len(matches) > 0 {
		return fmt.Errorf("unknown %s %q: did you mean %s?", what, name, strings.Join(matches, ", "))
	}
	if len(known) == 0 || len(known) > maxListed {
		return fmt.Errorf("unknown %s %q", what, name)
	}
	return fmt.Errorf("unknown %s %q: choose from %s", what, name, strings.Join(known, ", "))
}
