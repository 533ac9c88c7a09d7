"""Point-cloud classifiers, each written once for training and for fast input gradients."""
