"""The gRPC server: servicers, access, errors and metrics. No other folder knows gRPC."""
