package kubeaccess

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

// covered is the default of --max-nodes.
const covered = 32

// BenchmarkTargetConsoleAmong7000Nodes runs the console against a stand-in API
// server, whose port forwards all lead to one stand-in agent.
func BenchmarkTargetConsoleAmong7000Nodes(b *testing.B) {
	connections := map[int]int64{}
	sample := func(nodes int) func() float64 {
		return func() float64 {
			memory, made := runConsole(b, nodes)
			connections[nodes] = max(connections[nodes], made)
			return memory.Peak
		}
	}
	bench.Row{
		Name: "Console's peak RSS among 7,000 stand-in nodes, against 32", Unit: "MiB", Rounds: 3,
		Subject: sample(7000), Reference: sample(covered),
	}.Run(b)
	bench.Figure(fmt.Sprintf("Console's connections to agents among 7,000 stand-in nodes, against 32: %d against %d; no more: %s",
		connections[7000], connections[covered], bench.Verdict(connections[7000] <= connections[covered])))
}

type countingListener struct {
	net.Listener
	accepted atomic.Int64
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted.Add(1)
	}
	return conn, err
}

// runConsole has the console poll its nodes, and then follow their events.
func runConsole(b *testing.B, nodes int) (memory bench.Memory, connections int64) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	var polls, streams atomic.Int64
	s, listener := newServer(b, nodes), &countingListener{Listener: tcp}
	new(clienttest.Agent).Serve(b, listener,
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if info.FullMethod == nodev1.Node_Status_FullMethodName {
				polls.Add(1)
			}
			return next(ctx, request)
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if info.FullMethod == nodev1.Node_Events_FullMethodName {
				streams.Add(1)
			}
			return next(service, stream)
		}))
	s.change(func() {
		for _, p := range s.pods {
			s.listening[p.name] = tcp.Addr().String()
		}
	})

	cmd := exec.CommandContext(b.Context(), bench.Binary(b, "juneau-top"), "--kubeconfig", bench.Kubeconfig(b, s.config.Host))
	cmd.Env = []string{"TERM=screen-256color", "JUNEAU_THEME=dark", "HOME=" + b.TempDir()}
	terminal := startOnTerminal(b, cmd)
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		terminal.Close()
	}()
	reach := func(what string, count *atomic.Int64, want int64) {
		for deadline := time.Now().Add(time.Minute); count.Load() < want; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				b.Fatalf("the console made %d %s, want %d", count.Load(), what, want)
			}
		}
	}
	reach("polls", &polls, covered)
	if _, err := terminal.WriteString("2"); err != nil {
		b.Fatal(err)
	}
	reach("event streams", &streams, covered)
	reach("polls", &polls, 2*covered)
	return bench.MemoryOf(b, cmd.Process.Pid), listener.accepted.Load()
}

// startOnTerminal returns the keyboard of a terminal whose screen nobody reads.
func startOnTerminal(b *testing.B, cmd *exec.Cmd) *os.File {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	must(err)
	fd := int(terminal.Fd())
	must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 120}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	must(err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	defer tty.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must(cmd.Start())
	go func() { _, _ = io.Copy(io.Discard, terminal) }()
	return terminal
}
