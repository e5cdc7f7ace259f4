package federation

const childVariable = "FEDERATION_TEST_CHILD"

func childMain() {}
