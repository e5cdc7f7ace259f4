package boost

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// The file is XGBoost's, as of its release 3.1. What that has no place for is one attribute.
type (
	file struct {
		Learner learner `json:"learner"`
		Version [3]int  `json:"version"`
	}
	learner struct {
		Attributes struct {
			Own string `json:"p2pnode"`
		} `json:"attributes"`
		Names   []string `json:"feature_names"`
		Types   []string `json:"feature_types"`
		Booster struct {
			Model forest `json:"model"`
			Name  string `json:"name"`
		} `json:"gradient_booster"`
		Params    map[string]string `json:"learner_model_param"`
		Objective map[string]any    `json:"objective"`
	}
	attribute struct {
		Version int             `json:"version"`
		Levels  [][]string      `json:"levels"` // by feature
		Notes   json.RawMessage `json:"notes,omitempty"`
	}
	forest struct {
		Categories *categories       `json:"cats,omitempty"`
		Params     map[string]string `json:"gbtree_model_param"`
		Rounds     []int             `json:"iteration_indptr"`
		Outputs    []int             `json:"tree_info"`
		Trees      []fileTree        `json:"trees"`
	}
	fileTree struct {
		Values      []single          `json:"base_weights"`
		Levels      []int32           `json:"categories"`
		LevelNodes  []int             `json:"categories_nodes"`
		LevelStarts []int             `json:"categories_segments"`
		LevelCounts []int             `json:"categories_sizes"`
		MissingLeft []int             `json:"default_left"`
		ID          int               `json:"id"`
		Left        []int32           `json:"left_children"`
		Gains       []single          `json:"loss_changes"`
		Parents     []int32           `json:"parents"`
		Right       []int32           `json:"right_children"`
		Cuts        []single          `json:"split_conditions"` // or a leaf's value
		Features    []int32           `json:"split_indices"`
		OnLevels    []int             `json:"split_type"`
		Covers      []single          `json:"sum_hessian"`
		Params      map[string]string `json:"tree_param"`
	}
	// categories let XGBoost match a data frame's categories by name, whatever their order.
	categories struct {
		Names  []levelNames `json:"enc"`
		Starts []int        `json:"feature_segments"`
		Sorted []int        `json:"sorted_idx"`
	}
	levelNames struct {
		Offsets []int `json:"offsets"`
		Bytes   []int `json:"values"`
	}
)

// A single always has an exponent, since XGBoost takes no integer where it expects a float.
type single float32

func (s single) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(s), 'E', -1, 32), nil
}

func objective(classes int) (name, params string, values map[string]string) {
	switch classes {
	case 0:
		return "reg:squarederror", "reg_loss_param", map[string]string{"scale_pos_weight": "1"}
	case 2:
		return "binary:logistic", "reg_loss_param", map[string]string{"scale_pos_weight": "1"}
	}
	return "multi:softprob", "softmax_multiclass_param", map[string]string{"num_class": strconv.Itoa(classes)}
}

// Marshal returns the model as a file that XGBoost loads.
func (m *Model) Marshal() ([]byte, error) {
	f := file{Version: [3]int{3, 1, 0}}
	l, own, width := &f.Learner, attribute{Version: 1, Notes: m.Notes}, outputs(m.Classes)
	for _, feature := range m.Features {
		kind := "float"
		if feature.Levels != nil {
			kind = "c"
		}
		l.Names, l.Types, own.Levels = append(l.Names, feature.Name), append(l.Types, kind), append(own.Levels, feature.Levels)
	}
	text, err := json.Marshal(own)
	if err != nil {
		return nil, err
	}
	l.Attributes.Own = string(text)
	l.Params = map[string]string{
		"base_score": strconv.FormatFloat(float64(m.base), 'E', -1, 32), "boost_from_average": "1",
		"num_class": "0", "num_feature": strconv.Itoa(len(m.Features)), "num_target": "1",
	}
	if width > 1 {
		l.Params["num_class"] = strconv.Itoa(width)
	}
	name, params, values := objective(m.Classes)
	l.Objective = map[string]any{"name": name, params: values}

	trees := forest{
		Categories: categoriesOf(m.Features), Rounds: []int{0},
		Params: map[string]string{"num_parallel_tree": "1", "num_trees": strconv.Itoa(len(m.trees))},
	}
	for i, t := range m.trees {
		trees.Trees, trees.Outputs = append(trees.Trees, t.inFile(i, len(m.Features))), append(trees.Outputs, i%width)
		if (i+1)%width == 0 {
			trees.Rounds = append(trees.Rounds, i+1)
		}
	}
	l.Booster.Name, l.Booster.Model = "gbtree", trees

	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // XGBoost does not undo \u003c
	err = encoder.Encode(f)
	return out.Bytes(), err
}

// categoriesOf returns nil if there are none, or if a name is not ASCII: XGBoost's Python
// package counts characters where its library counts bytes, and would match no such name.
func categoriesOf(features []Feature) *categories {
	c := &categories{Starts: []int{0}}
	for _, f := range features {
		names := levelNames{Offsets: []int{}, Bytes: []int{}}
		if f.Levels != nil {
			names.Offsets = []int{0}
		}
		for _, level := range f.Levels {
			if !spell.IsASCII(level) {
				return nil
			}
			for _, b := range []byte(level) {
				names.Bytes = append(names.Bytes, int(b))
			}
			names.Offsets = append(names.Offsets, len(names.Bytes))
		}
		for _, level := range slices.Sorted(slices.Values(f.Levels)) {
			c.Sorted = append(c.Sorted, slices.Index(f.Levels, level))
		}
		c.Names, c.Starts = append(c.Names, names), append(c.Starts, len(c.Sorted))
	}
	if c.Sorted == nil {
		return nil
	}
	return c
}

func (t tree) inFile(id, features int) fileTree {
	f := fileTree{
		ID: id, Parents: slices.Repeat([]int32{math.MaxInt32}, len(t)), MissingLeft: make([]int, len(t)), OnLevels: make([]int, len(t)),
		Levels: []int32{}, LevelNodes: []int{}, LevelStarts: []int{}, LevelCounts: []int{},
		Params: map[string]string{"num_deleted": "0", "num_feature": strconv.Itoa(features), "num_nodes": strconv.Itoa(len(t)), "size_leaf_vector": "1"},
	}
	for i, n := range t {
		left, right, cut := int32(-1), int32(-1), n.value
		if n.left != 0 {
			left, right, cut = n.left, n.left+1, n.cut
			f.Parents[left], f.Parents[right] = int32(i), int32(i)
		}
		if n.missingLeft {
			f.MissingLeft[i] = 1
		}
		if n.right != nil {
			f.OnLevels[i], f.LevelNodes = 1, append(f.LevelNodes, i)
			f.LevelStarts, f.LevelCounts = append(f.LevelStarts, len(f.Levels)), append(f.LevelCounts, len(n.right))
			f.Levels = append(f.Levels, n.right...)
		}
		f.Left, f.Right, f.Features = append(f.Left, left), append(f.Right, right), append(f.Features, n.feature)
		f.Cuts, f.Values = append(f.Cuts, single(cut)), append(f.Values, single(n.value))
		f.Gains, f.Covers = append(f.Gains, single(n.gain)), append(f.Covers, single(n.cover))
	}
	return f
}

// Unmarshal reads what Marshal wrote, also after XGBoost has loaded and saved it.
func Unmarshal(data []byte) (*Model, error) {
	var f file
	var own attribute
	if err := json.Unmarshal(data, &f); err != nil {
		return nil, fmt.Errorf("it is no file of trees, or is damaged: %w", err)
	}
	l := f.Learner
	if json.Unmarshal([]byte(l.Attributes.Own), &own) != nil {
		return nil, errors.New("it holds no trees that p2pnode has grown")
	}
	if own.Version != 1 {
		return nil, fmt.Errorf("its trees are stored in version %d, which this release cannot read; upgrade p2pnode", own.Version)
	}
	damaged := func(what string) (*Model, error) {
		return nil, fmt.Errorf("%s; the file is damaged, so copy it again", what)
	}
	if len(own.Levels) != len(l.Names) {
		return damaged("its features and their levels do not match")
	}
	m := &Model{Notes: own.Notes}
	for i, name := range l.Names {
		m.Features = append(m.Features, Feature{name, own.Levels[i]})
	}
	if m.Classes, _ = strconv.Atoi(l.Params["num_class"]); l.Objective["name"] == "binary:logistic" {
		m.Classes = 2
	}
	trees := l.Booster.Model
	if name, _, _ := objective(m.Classes); l.Objective["name"] != name || m.Classes < 0 || m.Classes == 1 || len(trees.Trees) < outputs(m.Classes) {
		return damaged("its objective, classes and trees do not match")
	}
	// XGBoost saves a list with the same start for each class.
	starts := slices.Compact(strings.Split(strings.Trim(l.Params["base_score"], "[]"), ","))
	base, err := strconv.ParseFloat(starts[0], 32)
	if m.base = float32(base); err != nil || len(starts) > 1 || !(math.Abs(float64(m.start())) <= math.MaxFloat32) {
		return damaged("its base_score is out of range")
	}
	for i, stored := range trees.Trees {
		t := stored.tree(m.Features)
		if t == nil || len(trees.Outputs) != len(trees.Trees) || trees.Outputs[i] != i%outputs(m.Classes) {
			return damaged(fmt.Sprintf("tree %d is malformed", i))
		}
		m.trees = append(m.trees, t)
	}
	return m, nil
}

// tree returns nil unless every walk from the root ends at a leaf.
func (f fileTree) tree(features []Feature) tree {
	n, sets := len(f.Left), len(f.LevelNodes)
	lengths := []int{n, len(f.Right), len(f.Features), len(f.Cuts), len(f.Values), len(f.Gains), len(f.Covers), len(f.MissingLeft)}
	if n == 0 || slices.Min(lengths) != slices.Max(lengths) || len(f.LevelStarts) != sets || len(f.LevelCounts) != sets {
		return nil
	}
	t := make(tree, n)
	for i, at := range f.LevelNodes {
		start, count := f.LevelStarts[i], f.LevelCounts[i]
		if at < 0 || at >= n || start < 0 || count < 1 || count > len(f.Levels)-start {
			return nil
		}
		if t[at].right = f.Levels[start : start+count]; !slices.IsSorted(t[at].right) {
			return nil
		}
	}
	for i, left := range f.Left {
		t[i].gain, t[i].cover = float32(f.Gains[i]), float32(f.Covers[i])
		feature := f.Features[i]
		switch {
		case left == -1:
			t[i].value = float32(f.Cuts[i])
			continue
		case int(left) <= i || int(left) >= n-1 || f.Right[i] != left+1 || feature < 0 || int(feature) >= len(features):
			return nil
		case (features[feature].Levels == nil) != (t[i].right == nil):
			return nil
		}
		t[i].left, t[i].feature, t[i].missingLeft = left, feature, f.MissingLeft[i] == 1
		t[i].cut, t[i].value = float32(f.Cuts[i]), float32(f.Values[i])
	}
	return t
}
