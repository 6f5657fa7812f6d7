"""What seerdb uses of lmms-eval 0.7.3, with its habits. With SEERDB_LMMS_PYTHON set, the tests take the real one."""
