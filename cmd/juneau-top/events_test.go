package main

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

func dropAgo(ago time.Duration, acl string) *nodev1.Event {
	at := time.Duration(time.Now().Add(-ago).UnixNano())
	return jt.SYN(1).Ingress(at, jt.Drop(trace.ACLDrop).By("NetworkACL/"+acl, "50"))[1]
}

func TestEventsOfAllNodesComeInOrderOfTimeAndAsText(t *testing.T) {
	s := newStandIns(t, nil)
	s.near.Emit(dropAgo(time.Hour, "old"), dropAgo(3*time.Minute, "first"), dropAgo(time.Minute, "third\x1b[2J"))
	s.far.Emit(dropAgo(2*time.Minute, "second"))
	r := runLine(t.Context(), "events --since 30m"+s.flags, nil)
	got := regexp.MustCompile(`\d\d:\d\d:\d\d\.\d+`).ReplaceAllString(r.stdout, "00:00:00.000")
	want := `TIME          NODE      HOOK         VERDICT  PROTO  SOURCE            DESTINATION   EPOCH  REASON    POLICY
00:00:00.000  worker-1  pod_ingress  drop     tcp    shop/batch:40000  shop/db:5432  14     acl drop  NetworkACL/first rule 50
00:00:00.000  worker-2  pod_ingress  drop     tcp    shop/batch:40000  shop/db:5432  14     acl drop  NetworkACL/second rule 50
00:00:00.000  worker-1  pod_ingress  drop     tcp    shop/batch:40000  shop/db:5432  14     acl drop  NetworkACL/third\x1b[2J rule 50
`
	if got != want {
		t.Errorf("got\n%s%s", got, r.stderr)
	}
}

func TestFollowSurvivesAnAgentsRestart(t *testing.T) {
	s := newStandIns(t, nil)
	s.far.Emit(dropAgo(0, "before"))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r := runLine(ctx, "events --follow -o json"+s.flags, func(written string) {
		switch {
		case strings.Contains(written, "meanwhile"):
			interrupt()
		case strings.Contains(written, "before"):
			s.far.Stop()
		case strings.Contains(written, "worker-2 is away"):
			s.far.Emit(dropAgo(0, "meanwhile"))
			s.far.Start(t)
		}
	})
	r.want(t, exitDone, `"policy":"NetworkACL/meanwhile"`, "worker-2 is back")
	if lines := strings.Count(r.stdout, "\n"); lines != 2 {
		t.Errorf("got %d events, want 2", lines)
	}
}
