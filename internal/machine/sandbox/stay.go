package sandbox

import (
	"context"
	"io"
	"iter"

	"github.com/soukhq/souk/internal/machine/guestlink"
)

// Stay makes a new fork a session's, before its first Run. If state is not nil, it is the archive of the files that the session brings.
func (s *Sandbox) Stay(ctx context.Context, state iter.Seq2[[]byte, error]) error {
	err := s.session.Stay(ctx)
	if err == nil && state != nil {
		err = s.session.Restore(ctx, state)
	}
	return s.explain(err)
}

// Rest follows a Run of a session's that succeeded. The guest is then ready to be suspended, or for another Run.
func (s *Sandbox) Rest(ctx context.Context, state io.Writer) (guestlink.Rested, error) {
	rested, err := s.session.Rest(ctx, state)
	return rested, s.explain(err)
}
