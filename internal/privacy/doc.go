// Package privacy holds the parts of differential privacy that know nothing of peers: the
// accountant, the noise, the grid that it is drawn on, and a site's ledger. Masks and votes
// are left to package sums, and clipping to whoever computes the gradients.
//
// # Why a job is private
//
// Two studies are neighbors if one site's table has one row more in one of them. The
// observer is any c of the sites, none of them that one, with all the peers that only
// carry. It sees every message, and knows all other rows. All sites run the program as it is.
//
//  1. A site's rows enter noisy sums and nothing else. The model, and whatever a round
//     says of it, is computed from their totals and from the study file.
//  2. In a step, each row is drawn by itself with the chance q, and moves its site's sum by
//     at most the clip. [OnGrid] turns that into integers which it moves by at most [Clip].
//  3. A step may take several attempts, also across restarts, and each has noise of its own.
//     All are sealed, and one is opened: the comment of package sums says why. A majority
//     of the roster could open the others, so no site gives while c is a majority. Nor does
//     any where masks are drawn by lot, as among over 32 sites, unless c is 1.
//  4. The observer thus learns the sum of the other contributors' parts. Each of the n has
//     added a variance of at least (σ·Clip)²/(n - c), where n is that of the very attempt,
//     so those that do not collude have added (σ·Clip)² or more. Every site knows its own
//     noise, which is why c is at least 1.
//  5. That noise is a sum of discrete Gaussians, each with a deviation of over 4,000. Such
//     a sum is one discrete Gaussian (Kairouz, Liu and Steinke, 2021), which in turn is what
//     comes of rounding a continuous one at random (Peikert, 2010). By Poisson summation,
//     both hold up to a relative error of about exp(-2π²r²), where the rounding's variance r²
//     is the 8,000 or more that [Share] adds. So a step tells no more than the continuous
//     Gaussian mechanism with the multiplier σ on a Poisson sample.
//  6. [Epsilon] bounds what so many of those steps tell together. A site counts each step in
//     its [Ledger] before it gives to it, and gives to no more than the job has.
//
// The argument leaves out time: how long a site takes for a step, and whether it is there.
package privacy
