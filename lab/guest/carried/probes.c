/* Questions to the kernel's headers. Kbuild compiles each alone, and defines its name for compat.h if that works. */

#ifdef PROBE_HAS_DEL_TIMER
#include <linux/timer.h>
void *probe = del_timer_sync;
#endif

#ifdef PROBE_HAS_LOOKUP_ONE_LEN
#include <linux/fs.h>
#include <linux/namei.h>
void *probe = lookup_one_len;
#endif

#ifdef PROBE_HAS_PERSISTENT_DENTRIES
#include <linux/fs.h>
void *probe = d_make_persistent;
#endif

#ifdef PROBE_HAS_KILL_LITTER_SUPER
#include <linux/fs.h>
void *probe = kill_litter_super;
#endif

#ifdef PROBE_HAS_RVT_SET_IBDEV_NAME
#include <rdma/rdma_vt.h>
void *probe = rvt_set_ibdev_name;
#endif

#ifdef PROBE_HAS_CONST_BINARY_ATTRIBUTES
#include <linux/build_bug.h>
#include <linux/sysfs.h>
extern struct attribute_group group;
static_assert(__same_type(group.bin_attrs[0], const struct bin_attribute *));
#endif
