"""Online learners: gradient descent, the mixer, and the pairwise ranker."""
