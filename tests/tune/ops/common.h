#include "dialect.h"
#include "factor.h"
