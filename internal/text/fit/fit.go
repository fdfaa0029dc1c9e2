// Package fit shortens the names of Pods, workloads, policies and hosts, and IPv6 addresses, to a number of
// terminal cells, and keeps the parts that tell them apart. Its results are safe for a terminal.
package fit

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/juneau-top/juneau-top/internal/text"
)

// Readable is the width at which a replica's name still shows its workload's last word.
const Readable = 18

const (
	gap = "…"
	// A namespace shrinks to briefSpace, and goes once the name would have less than briefStem.
	briefSpace, briefStem = 8, 14
	// leastHead is the least that says anything of a word.
	leastHead = 3
)

var (
	// tagged begins a name that would otherwise pass for a workload's.
	tagged = regexp.MustCompile(`^(svc/|node/)|^(external/|remote/).*/`)
	port   = regexp.MustCompile(`:\d+$`)
	// hashed ends the name of a Deployment's or a CronJob's Pod: a hash or a minute, and five random characters.
	hashed = regexp.MustCompile(`-([bcdfghjklmnpqrstvwxz2456789]{6,10}|[0-9a-f]{8,10})-[0-9a-z]{5}$`)
	// numbered ends the name of any other replica: five random characters, or an ordinal.
	numbered = regexp.MustCompile(`-([bcdfghjklmnpqrstvwxz2456789]{5}|\d+)$`)
)

// Name returns [KIND/][NAMESPACE/]NAME[:PORT] in at most width cells. It gives up the
// ReplicaSet's hash first, then the kind and most of the namespace, and then the middle
// of the name. The name's last word, the replica's suffix and the port go last,
// and so does a leading svc/, node/, remote/ or external/, which becomes ext/:
//
//	storefront-production/storefront-web-frontend…x2k4q
//	sto…prod/storefront-web-frontend…x2k4q
//	sto…prod/store…frontend…x2k4q
//	sto…frontend…x2k4q
//
// An IPv6 address, alone or with a port or a prefix's length, loses its middle:
//
//	[2001…:7e1b:9f31]:5432
func Name(name string, width int) string {
	name = text.Safe(name)
	switch cells := ansi.StringWidth(name); {
	case cells <= width:
		return name
	case width <= 0:
		return ""
	case cells != len(name):
		// Kubernetes and DNS names are ASCII, so this one has no parts to know.
		return ansi.Truncate(name, width, gap)
	}
	if a, ok := splitAddress(name); ok {
		return a.fit(width)
	}
	p := split(name)
	if width < 2*len(p.tag) {
		return p.fit(width)
	}
	return p.tag + p.fit(width-len(p.tag))
}

// Pair fits the two ends of a flow into width cells in all.
func Pair(from, to string, width int) (string, string) {
	names := Share([]string{from, to}, width)
	return names[0], names[1]
}

// Share fits names into width cells in all. Each has an equal share, and leaves what it
// does not need to the longer ones.
func Share(names []string, width int) []string {
	order := make([]int, len(names))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return len(names[i]) - len(names[j]) })
	fitted := make([]string, len(names))
	for done, i := range order {
		fitted[i] = Name(names[i], width/(len(names)-done))
		width -= ansi.StringWidth(fitted[i])
	}
	return fitted
}

// parts is an ASCII name taken apart. Any but the stem may be empty.
type parts struct {
	// tag and kind end with their slash. A tag is short and always stays.
	tag, kind, space, stem string
	// suffix is the replica's suffix without the hash, and the port.
	suffix string
}

func split(name string) parts {
	var p parts
	if m := tagged.FindStringSubmatch(name); m != nil {
		p.tag = m[1] + m[2]
	}
	if name = name[len(p.tag):]; p.tag == "external/" {
		p.tag = "ext/"
	}
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		j := strings.LastIndexByte(name[:i], '/') + 1
		p.kind, p.space, name = name[:j], name[j:i], name[i+1:]
		if j == 0 && p.space != strings.ToLower(p.space) {
			// No namespace has a capital.
			p.kind, p.space = p.space+"/", ""
		}
	}
	p.suffix = port.FindString(name)
	name = strings.TrimSuffix(name, p.suffix)
	if host, _, dotted := strings.Cut(name, "."); dotted && (p.tag == "node/" || p.tag == "ext/") {
		// Machines share their domain.
		p.stem, p.suffix = host, gap+p.suffix
	} else if end := hashed.FindString(name); end != "" {
		p.stem, p.suffix = strings.TrimSuffix(name, end), gap+end[len(end)-5:]+p.suffix
	} else {
		end = numbered.FindString(name)
		p.stem, p.suffix = strings.TrimSuffix(name, end), end+p.suffix
	}
	return p
}

func (p parts) fit(width int) string {
	room := width - ansi.StringWidth(p.suffix)
	if room < min(leastHead, len(p.stem)) && ansi.StringWidth(p.stem+p.suffix) > width {
		whole := p.stem + p.suffix
		return gap + ansi.TruncateLeft(whole, ansi.StringWidth(whole)-width+1, "")
	}
	if p.space == "" {
		return squeeze(p.stem, room) + p.suffix
	}
	if len(p.kind)+len(p.space)+1+len(p.stem) <= room {
		return p.kind + p.space + "/" + p.stem + p.suffix
	}
	if p.tag == "remote/" {
		// The cluster says more of a remote Pod than its namespace does.
		p.space = cmp.Or(strings.TrimSuffix(p.kind, "/"), p.space)
	}
	if min(len(p.space), briefSpace)+1+min(len(p.stem), briefStem) > room {
		return squeeze(p.stem, room) + p.suffix
	}
	// A namespace has few forms, so that it reads the same from row to row.
	prefix := p.space + "/"
	lastWord := len(p.space) - strings.LastIndexByte(p.space, '-') - 1
	for _, space := range []int{max(leastHead+1+lastWord, briefSpace), briefSpace} {
		if ansi.StringWidth(prefix)+len(p.stem) > room {
			prefix = squeeze(p.space, space) + "/"
		}
	}
	return prefix + squeeze(p.stem, room-ansi.StringWidth(prefix)) + p.suffix
}

// squeeze shortens words joined by dashes or dots to the start of the first and as many
// of the last as fit, since siblings mostly differ at one end or the other.
func squeeze(s string, width int) string {
	if len(s) <= width {
		return s
	}
	const separators = "-."
	room := width - 1
	head := min(leastHead, (room+1)/2)
	last := strings.LastIndexAny(s, separators) + 1
	switch tail := s[len(s)-(room-head)-1:]; {
	case last == 0:
		return s[:room-room/3] + gap + s[len(s)-room/3:]
	case strings.ContainsAny(tail, separators):
		tail = tail[strings.IndexAny(tail, separators)+1:]
		return strings.TrimRight(s[:room-len(tail)], separators) + gap + tail
	}
	return s[:min(head, last-1)] + gap + s[last:last+room-head]
}
