package service

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/disk"
)

// The file of sums holds a length, a record and its hash. While that fits, the file is
// written over in place, so its sync does not wait for the file system's journal. A write
// that is torn loses the record, which keeps the site out of some sums and harms none.
const (
	sumsName    = "sums"
	sumsVersion = 1
	sumsMinSize = 4096
)

type sumsRecord struct {
	Version int `cbor:"1,keyasint"`
	sums.Record
}

// sumsFile knows the size of the file, once this process has put it on stable storage.
type sumsFile struct{ size int }

func (f *sumsFile) write(folder store.Folder, r *sums.Record) error {
	data := codec.Frame(sumsRecord{sumsVersion, *r})
	hash := codec.Sum(data)
	data = append(data, hash[:]...)
	var err error
	if len(data) <= f.size {
		err = folder.Overwrite(sumsName, data, 0)
	} else {
		data = append(data, make([]byte, max(sumsMinSize-len(data), len(data)/2))...)
		if err = replace(folder, sumsName, data); err == nil {
			f.size = len(data)
		}
	}
	if err != nil {
		f.size = 0
		return fmt.Errorf("this site's record of sums was not saved: %w", disk.Explain(folder.Path(sumsName), err))
	}
	return nil
}

// replace returns once the file has its new content on stable storage.
func replace(folder store.Folder, name string, data []byte) error {
	draft, err := folder.Create()
	if err != nil {
		return err
	}
	defer draft.Discard()
	if _, err := draft.WriteAt(data, 0); err != nil {
		return err
	}
	next := name + ".tmp"
	if err := draft.Commit(next); err != nil {
		return err
	}
	if err := folder.Sync(next); err != nil {
		return err
	}
	if err := folder.Rename(next, name); err != nil {
		return err
	}
	return cmp.Or(folder.Sync(""), folder.SyncParents())
}

// loadSums reads a stored job's record of sums. If there is none, it returns one that
// vouches for no round that this peer may have held.
func (s *Service) loadSums(found store.Contents) (sums.Record, error) {
	record, err := readSums(s.folderOf(found.Job))
	switch {
	case errors.Is(err, store.ErrDamaged):
		s.node.Logger().Warn().Str("job", found.Job).Msgf("until the next round, this site takes part only in sums that require every site: %v", err)
	case !errors.Is(err, fs.ErrNotExist):
		return record, err
	case found.History == nil:
		return sums.Record{From: found.Saved.ForgotBefore}, nil
	}
	return sums.Record{From: max(found.Reached()+1, found.Saved.ForgotBefore)}, nil
}

func readSums(folder store.Folder) (sums.Record, error) {
	file, _, err := folder.Open(sumsName)
	if err != nil {
		return sums.Record{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 2*sums.MaxMessage))
	if err != nil {
		return sums.Record{}, err
	}
	end := int64(4)
	if len(data) >= 4 {
		end += int64(binary.BigEndian.Uint32(data))
	}
	if end+int64(len(codec.Hash{})) > int64(len(data)) || codec.Sum(data[:end]) != codec.Hash(data[end:]) {
		return sums.Record{}, fmt.Errorf("%s: %w", folder.Path(sumsName), store.ErrDamaged)
	}
	// The version is read even where a later format has given other fields other types.
	var r sumsRecord
	if err = codec.Unmarshal(data[4:end], &r); r.Version != sumsVersion {
		err = fmt.Errorf("%s has format %d and this p2pnode reads format %d; upgrade it", folder.Path(sumsName), r.Version, sumsVersion)
	}
	return r.Record, err
}
