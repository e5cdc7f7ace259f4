package service

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/disk"
)

// Each of these files holds a length, a record and its hash. While that fits, the file of
// sums is written over in place, so its sync does not wait for the file system's journal.
// A write that is torn loses the record, which keeps the site out of some sums and gives
// nothing away.
const (
	sumsName, totalsName = "sums", "totals"
	sumsVersion          = 1
	sumsMinSize          = 4096
)

type versioned struct {
	Version int `cbor:"1,keyasint"`
}

type (
	sumsRecord struct {
		versioned
		sums.Record
	}
	totalsRecord struct {
		versioned
		sums.Totals
	}
)

type storedSums struct {
	record sums.Record
	totals sums.Totals
}

// sumsFiles writes them. There is one save at a time.
type sumsFiles struct {
	// size is that of the file of sums, once this process has put it on stable storage.
	size int
	// newest is what keep has yet to write.
	newest  atomic.Pointer[sums.Totals]
	keeping sync.Mutex
}

func withHash(record any) []byte {
	data := codec.Frame(record)
	hash := codec.Sum(data)
	return append(data, hash[:]...)
}

func (f *sumsFiles) save(folder store.Folder, r *sums.Record) (err error) {
	data := withHash(sumsRecord{versioned{sumsVersion}, *r})
	if len(data) <= f.size {
		err = folder.Overwrite(sumsName, data, 0)
	} else {
		data = append(data, make([]byte, max(sumsMinSize-len(data), len(data)/8))...)
		f.size, err = len(data), replace(folder, sumsName, data)
	}
	if err != nil {
		f.size = 0
		return fmt.Errorf("this site's record of sums was not saved: %w", disk.Explain(folder.Path(sumsName), err))
	}
	return nil
}

func (f *sumsFiles) keep(folder store.Folder) error {
	f.keeping.Lock()
	defer f.keeping.Unlock()
	if t := f.newest.Swap(nil); t != nil {
		if err := replace(folder, totalsName, withHash(totalsRecord{versioned{sumsVersion}, *t})); err != nil {
			return fmt.Errorf("the latest totals will not outlast a restart of all sites: %w", disk.Explain(folder.Path(totalsName), err))
		}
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

// loadSums reads what a job has stored of its sums. Where the record is lost, it returns
// one that vouches for no round that this peer may have held.
func (s *Service) loadSums(found store.Contents) (storedSums, error) {
	folder, record, totals := s.folderOf(found.Job), sumsRecord{}, totalsRecord{}
	lost := func(err error) bool { return errors.Is(err, store.ErrDamaged) || errors.Is(err, fs.ErrNotExist) }
	if err := readHashed(folder, totalsName, &totals); err != nil && !lost(err) {
		return storedSums{}, err
	}
	err := readHashed(folder, sumsName, &record)
	if !lost(err) {
		return storedSums{record.Record, totals.Totals}, err
	}
	record.From = found.Saved.ForgotBefore
	if errors.Is(err, store.ErrDamaged) {
		s.node.Logger().Warn().Str("job", found.Job).Msgf("until the next round, this site takes part only in sums that require every site: %v", err)
	}
	// There is no record yet in a job that has not started.
	if found.History != nil || errors.Is(err, store.ErrDamaged) {
		record.From = max(record.From, found.Reached()+1)
	}
	return storedSums{record.Record, totals.Totals}, nil
}

func readHashed(folder store.Folder, name string, record any) error {
	file, _, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 2*sums.MaxMessage))
	if err != nil {
		return err
	}
	end := int64(4)
	if len(data) >= 4 {
		end += int64(binary.BigEndian.Uint32(data))
	}
	if end+int64(len(codec.Hash{})) > int64(len(data)) || codec.Sum(data[:end]) != codec.Hash(data[end:]) {
		return fmt.Errorf("%s: %w", folder.Path(name), store.ErrDamaged)
	}
	// A later format may give the other fields other types.
	var head versioned
	if err := codec.Unmarshal(data[4:end], &head); err != nil || head.Version != sumsVersion {
		return fmt.Errorf("%s has format %d and this p2pnode reads format %d; upgrade it", folder.Path(name), head.Version, sumsVersion)
	}
	return codec.Unmarshal(data[4:end], record)
}
