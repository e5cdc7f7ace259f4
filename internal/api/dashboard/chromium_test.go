//go:build browser

package dashboard_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

var (
	chromium = flag.String("chromium", "chromium", "the browser's program")
	shots    = flag.String("shots", "", "write screenshots to this folder")
)

// A tab is a real browser with one page. An exception or a breach of the
// Content-Security-Policy there fails the test.
type tab struct {
	t         *testing.T
	ctx       context.Context
	downloads string
}

func openTab(t *testing.T, url string) *tab {
	t.Helper()
	b := &tab{t: t, downloads: t.TempDir()}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(*chromium), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Only loopback resolves, so the page cannot lean on an outside asset.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b.ctx = ctx
	console, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for m, err := range console {
			if err != nil {
				return
			}
			// A refused request is the page's to handle.
			if m.IsException() || m.Type == "error" && m.Source != "network" {
				t.Errorf("the page's console: %v at %s:%d", m, m.URL, m.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("document.body.innerText"))
			t.Logf("the page reads:\n%.3000s", text)
		}
		closeTab()
		stopBrowser()
		<-read
	})
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(wide, 900)); err != nil {
		t.Fatalf("%v; install Chromium, or name a browser with -chromium", err)
	}
	_, err := chromedp.CallBrowser(ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: b.downloads})
	must(t, err)
	b.do(chromedp.Navigate(url))
	return b
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

// eval runs an expression in which text(css) is an element's visible text, and
// count(css) the number of such elements.
func eval[T any](b *tab, format string, a ...any) T {
	b.t.Helper()
	const helpers = `{ const text = (css) => { const e = document.querySelector(css); return e?.checkVisibility() ? e.textContent : "" };
		const count = (css) => document.querySelectorAll(css).length; %s }`
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(helpers, fmt.Sprintf(format, a...))))
	must(b.t, err)
	return v
}

func (b *tab) await(format string, a ...any) {
	b.t.Helper()
	looks := time.NewTicker(100 * time.Millisecond) // more would only slow the browser
	defer looks.Stop()
	proctest.Eventually(b.t, fmt.Sprintf(format, a...), func() bool {
		<-looks.C
		return eval[bool](b, "Boolean("+format+")", a...)
	})
}

// Widths of a desktop and of a phone.
const (
	wide   = 1280
	narrow = 360
)

// look checks that the page fits each width, and that it follows the system's
// colors.
func (b *tab) look(name string) {
	b.t.Helper()
	for _, view := range []struct {
		width  int64
		scheme string
	}{{narrow, "dark"}, {narrow, "light"}, {wide, "dark"}, {wide, "light"}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		must(b.t, err)
		b.do(chromedp.EmulateViewport(view.width, 900))
		b.await(`document.documentElement.scrollWidth <= %d && [...document.querySelectorAll(".scroll")].every((e) => e.scrollWidth <= e.clientWidth)`, view.width)
		b.await(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128 === %v`, view.scheme == "dark")
		if *shots != "" {
			png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			must(b.t, err)
			must(b.t, os.WriteFile(filepath.Join(*shots, fmt.Sprintf("%s-%d-%s.png", name, view.width, view.scheme)), png, 0o600))
		}
	}
}
