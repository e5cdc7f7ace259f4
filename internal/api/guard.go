package api

import (
	"crypto/subtle"
	"net"
	"net/http"
	"strings"
)

// localOnly keeps out web pages: those of another site by Origin, and those
// that point their own name at loopback by Host.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		switch origin := r.Header.Get("Origin"); {
		case !isLoopback(host):
			writeError(w, errorf(http.StatusForbidden, "forbidden", "Host %q is foreign; address the peer as localhost or by a loopback address", r.Host))
		case origin != "" && origin != "http://"+r.Host:
			writeError(w, errorf(http.StatusForbidden, "forbidden", "Origin %q is foreign; other sites' pages may not use this API", origin))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// withToken keeps out the machine's other users: a request must bear one of the
// tokens.
func withToken(next http.Handler, tokens ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, token := range tokens {
			if sameSecret(r.Header.Get("Authorization"), "Bearer "+token) {
				next.ServeHTTP(w, r)
				return
			}
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		writeError(w, errorf(http.StatusUnauthorized, "unauthorized", "the token is missing or wrong; send \"Authorization: Bearer TOKEN\", with the token from %s in the peer's folder", endpointFile))
	})
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
