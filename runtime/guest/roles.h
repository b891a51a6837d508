/* What the guest knows of each role. The table is written when the guest is built. */
#ifndef QK_ROLES_H
#define QK_ROLES_H

#include "guest.h"

typedef struct qk_role_info {
  qk_role role;
  const char *name;
  size_t argument_size;
} qk_role_info;

extern const qk_role_info qk_roles[]; /* ends with a NULL name */

#endif
