package version

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestBuildLine(t *testing.T) {
	clone := []debug.BuildSetting{{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: "true"}}
	for want, got := range map[string]Build{
		"v2 (commit 0123456789ab, modified, go": describe("v2", &debug.BuildInfo{Main: debug.Module{Version: "v1"}, Settings: clone}),
		"v1 (go":                                describe("", &debug.BuildInfo{Main: debug.Module{Version: "v1"}}),
		"devel (go":                             describe("", &debug.BuildInfo{Main: debug.Module{Version: "(devel)"}}),
	} {
		if !strings.HasPrefix(got.String(), want) {
			t.Errorf("got %q, want it to begin with %q", got, want)
		}
	}
}
