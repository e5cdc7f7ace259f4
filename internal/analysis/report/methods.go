package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/analysis"
)

// methods returns a paragraph for a paper, on the analyses that gave a result.
func methods(results *analysis.Results) string {
	sentences := []string{fmt.Sprintf("The data of %d sites were analyzed without being pooled. Each site ran the same study file on its own rows, "+
		"and only sums over rows left it, masked so that the sites learned just their total.", len(results.Sites))}
	if results.SiteLevel {
		sentences = append(sentences, "The study accepted analyses that reveal a single site's sums.")
	}
	for _, name := range results.Order {
		for _, sentence := range methodsOf(results.Analyses[name]) {
			if !slices.Contains(sentences, sentence) {
				sentences = append(sentences, sentence)
			}
		}
	}
	sentences = append(sentences, "Intervals are of 95%, and p-values are two-sided and not adjusted for multiple testing.")
	if results.MinCount > 1 {
		sentences = append(sentences, fmt.Sprintf("Values that rest on fewer than %d rows were suppressed, as were those from which they would follow by subtraction within a table.", results.MinCount))
	}
	return strings.Join(sentences, " ")
}

func methodsOf(r *analysis.Result) (sentences []string) {
	say := func(format string, a ...any) { sentences = append(sentences, fmt.Sprintf(format, a...)) }
	const completeCases = "Rows that lacked a value of a regression were left out of it."
	switch {
	case r.Description != nil:
		say("Quantities are described by their mean, standard deviation and exact quartiles, and categories by their counts.")
	case r.Regression != nil && r.Method == "cox":
		say("Cox models were stratified by site, with Efron's method for ties and Wald intervals.")
		say(completeCases)
	case r.Regression != nil:
		say("%s was fitted by maximum likelihood, which gives the estimates of the pooled rows, with Wald intervals.", methodName(r))
		say(completeCases)
	case r.Survival != nil:
		say("Survival was estimated by the Kaplan-Meier method, with intervals from Greenwood's variance on the log-log scale.")
		if r.LogRank != nil {
			say("Curves were compared by the log-rank test.")
		}
	case r.Boosting != nil:
		say("Gradient-boosted trees were grown on pooled histograms, with an L2 penalty of 1, and learned at each split where missing values go.")
		if r.EarlyStopping > 0 {
			say("With early stopping, the number of trees was that with the least loss on a held-out fifth of the rows, and the model was then grown on all of them.")
		}
	}
	if v := r.Validation; v != nil {
		if v.Folds > 0 {
			say("Cross-validation used %d folds, drawn at random within each site and class.", v.Folds)
		} else {
			say("Internal-external validation left out one site at a time.")
		}
		if v.Ranking != nil {
			say("Discrimination is given as the area under the ROC curve (AUC) of the held-out predictions, with DeLong's interval, and calibration as the intercept and slope of a logistic recalibration.")
		}
	}
	return sentences
}
