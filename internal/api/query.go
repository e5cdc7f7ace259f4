package api

import (
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const metricPrefix = "metric."

// query takes a request's parameters one by one, and keeps the first error for
// done to report.
type query struct {
	left url.Values
	err  error
}

func parseQuery(r *http.Request) *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	q := &query{left: values}
	if err != nil {
		q.fail("the query is malformed: %v", err)
	}
	return q
}

func (q *query) fail(format string, a ...any) {
	if q.err == nil {
		q.err = badRequest(format, a...)
	}
}

// take returns the zero value for a parameter that is absent.
func take[T any](q *query, name, kind string, parse func(string) (T, error)) (v T) {
	texts, ok := q.left[name]
	if !ok {
		return v
	}
	delete(q.left, name)
	v, err := parse(texts[0])
	if err != nil || len(texts) > 1 {
		q.fail("%s must be given once, as %s, and is %q", name, kind, strings.Join(texts, ","))
	}
	return v
}

func (q *query) text(name string) string {
	return take(q, name, "text", func(s string) (string, error) { return s, nil })
}

func (q *query) int(name string) int { return take(q, name, "a whole number", strconv.Atoi) }

func (q *query) bool(name string) bool { return take(q, name, "true or false", strconv.ParseBool) }

func (q *query) int64(name string) int64 {
	return take(q, name, "a whole number", func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
}

// offer takes what comes with an update.
func (q *query) offer() (samples int64, metrics map[string]float64) {
	if !q.left.Has("samples") {
		q.fail("samples is missing; give the number of examples behind the update, or 0 to only receive")
	}
	samples = q.int64("samples")
	metrics = map[string]float64{}
	for key := range q.left {
		name, ok := strings.CutPrefix(key, metricPrefix)
		if !ok {
			continue
		}
		value := take(q, key, "a number", func(s string) (float64, error) { return strconv.ParseFloat(s, 64) })
		if math.IsNaN(value) || math.IsInf(value, 0) {
			q.fail("metric %q is %v; report only finite values", name, value)
		}
		metrics[name] = value
	}
	return samples, metrics
}

// done refuses parameters that nobody took, since a mistyped one would
// otherwise silently mean its default.
func (q *query) done() error {
	if len(q.left) > 0 {
		q.fail("this route has no parameter %q", slices.Sorted(maps.Keys(q.left))[0])
	}
	return q.err
}
