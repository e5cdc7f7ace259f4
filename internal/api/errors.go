package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
)

// codeFailed is for failures that have no code of their own.
const codeFailed = "failed"

// Error is a refusal or a failure. Programs test Code, which never changes
// meaning; Message is the reason, for people.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`

	status int
}

func (e *Error) Error() string { return e.Message }

type errorBody struct {
	Error *Error `json:"error"`
}

func errorf(status int, code, format string, a ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, a...), status: status}
}

func badRequest(format string, a ...any) *Error {
	return errorf(http.StatusBadRequest, "bad_request", format, a...)
}

// The causes with which a server stops. Only the first has its sessions say goodbye.
var (
	errStopping = errorf(http.StatusServiceUnavailable, "closed", "the peer is stopping")
	errOrphaned = errorf(http.StatusServiceUnavailable, "closed", "the peer is stopping, since the program that started it has ended")
)

// asError gives an error of the layers below its code and HTTP status.
func asError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	for _, known := range []struct {
		is     error
		status int
		code   string
	}{
		{commands.ErrUnknown, http.StatusNotFound, "unknown_command"},
		{commands.ErrFailed, http.StatusBadGateway, "command_failed"},
		{commands.ErrPanicked, http.StatusBadGateway, "command_failed"},
		{node.ErrInvalid, http.StatusBadRequest, "bad_request"},
		{node.ErrRefused, http.StatusBadGateway, "refused"},
		{node.ErrNotMember, http.StatusNotFound, "unknown_peer"},
		{node.ErrNotNeighbor, http.StatusNotFound, "unknown_peer"},
		{node.ErrClosed, http.StatusServiceUnavailable, "closed"},
		{federation.ErrInvalid, http.StatusBadRequest, "bad_request"},
		{federation.ErrMismatch, http.StatusConflict, "mismatch"},
		{federation.ErrBadUpdate, http.StatusUnprocessableEntity, "bad_update"},
		{federation.ErrNoSamples, http.StatusUnprocessableEntity, "no_samples"},
		{federation.ErrFinished, http.StatusConflict, "finished"},
		{federation.ErrNotKept, http.StatusNotFound, "not_kept"},
		{federation.ErrPrivate, http.StatusForbidden, "private"},
		{federation.ErrMissed, http.StatusConflict, "missed"},
		{federation.ErrSpent, http.StatusConflict, "spent"},
		{federation.ErrBusy, http.StatusConflict, "busy"},
		{federation.ErrUnknownJob, http.StatusNotFound, "unknown_job"},
		{federation.ErrTimeout, http.StatusGatewayTimeout, "timeout"},
		{context.DeadlineExceeded, http.StatusGatewayTimeout, "timeout"},
		{federation.ErrClosed, http.StatusServiceUnavailable, "closed"},
	} {
		if errors.Is(err, known.is) {
			return errorf(known.status, known.code, "%v", err)
		}
	}
	return errorf(http.StatusInternalServerError, codeFailed, "%v", err)
}
