package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Binary returns the path of a built command, and skips if there is none.
func Binary(b *testing.B, name string) string {
	b.Helper()
	dir := os.Getenv("JUNEAU_BIN")
	if dir == "" {
		b.Skip("needs the binaries in $JUNEAU_BIN: run make bench")
	}
	return filepath.Join(dir, name)
}

// Kubeconfig writes a file that leads a command to a stand-in API server.
func Kubeconfig(b *testing.B, url string) string {
	b.Helper()
	path := filepath.Join(b.TempDir(), "kubeconfig")
	config := fmt.Appendf(nil, `current-context: stand-in
contexts: [{name: stand-in, context: {cluster: stand-in}}]
clusters: [{name: stand-in, cluster: {server: %q}}]
`, url)
	if err := os.WriteFile(path, config, 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

// Memory is the resident set of a process, in MiB.
type Memory struct {
	Resident, Peak float64
	// Maps is the part of both that is BPF maps. A ring buffer is mapped twice.
	Maps float64
	// Kernel is what the BPF maps and programs that it holds take, mapped or not.
	Kernel float64
}

// MemoryOf reads a running process's memory from Linux.
func MemoryOf(b *testing.B, pid int) Memory {
	b.Helper()
	var (
		m     Memory
		inMap bool
	)
	for _, file := range []string{"status", "smaps"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		if err != nil {
			b.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			name, value, _ := strings.Cut(line, ":")
			kib, _ := strconv.ParseFloat(strings.Trim(value, " \tkB\n"), 64) // Other lines give zero.
			switch {
			case name == "VmRSS":
				m.Resident = kib / 1024
			case name == "VmHWM":
				m.Peak = kib / 1024
			case name == "Rss" && inMap:
				m.Maps, inMap = m.Maps+kib/1024, false
			case strings.HasSuffix(line, "anon_inode:bpf-map\n"):
				inMap = true
			}
		}
	}
	if m.Resident == 0 {
		b.Fatalf("process %d has ended", pid)
	}
	m.Kernel = kernelMemory(pid)
	return m
}

func kernelMemory(pid int) (mib float64) {
	// The pattern is valid, and a descriptor that has closed since holds nothing.
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	seen := map[string]bool{}
	for _, file := range files {
		text, _ := os.ReadFile(file)
		// What follows has the object's id, and several descriptors may share one.
		if _, rest, ok := strings.Cut(string(text), "memlock:\t"); ok && !seen[rest] {
			number, _, _ := strings.Cut(rest, "\n")
			size, _ := strconv.ParseFloat(number, 64)
			mib, seen[rest] = mib+size/(1<<20), true
		}
	}
	return mib
}
