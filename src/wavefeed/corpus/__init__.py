"""The public face of tables: `Corpus`, `open`, `mix` and recipes."""
