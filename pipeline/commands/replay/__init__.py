"""`replay`: the pipeline, with stored profiles at one end and a file or an exporter at the other."""
