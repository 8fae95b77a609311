"""Flow matching: methods, solvers, networks, likelihood, training and sampling."""
