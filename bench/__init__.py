"""Speed and accuracy, beside other runtimes. `make bench` and `make accuracy` run these."""
