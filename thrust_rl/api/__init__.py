"""The functions and classes that `import thrust_rl` offers."""
