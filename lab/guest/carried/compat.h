/* Lets Linux 6.12's ib_qib build unedited for later kernels. It is forced in front of each of the driver's files.
 *
 * A HAS_ name is the answer to a probe in probes.c. An IN_ name is set by Kbuild for one file. A shim that changes the
 * meaning of a name that the kernel still has includes that file's headers first, so that it touches only the driver. */

#include <linux/timer.h>

#ifndef from_timer
#define from_timer timer_container_of
#endif

#ifndef HAS_DEL_TIMER
#define del_timer timer_delete
#define del_timer_sync timer_delete_sync
#endif

/* The driver logs under its name before the core has given it one. */
#ifndef HAS_RVT_SET_IBDEV_NAME
#define rvt_set_ibdev_name(rdi, ...) do { \
	snprintf((rdi)->ibdev.name, sizeof((rdi)->ibdev.name), __VA_ARGS__); \
	dev_set_name(&(rdi)->ibdev.dev, "%s", (rdi)->ibdev.name); \
} while (0)
#endif

#if defined(IN_SYSFS) && defined(HAS_CONST_BINARY_ATTRIBUTES)
#include <rdma/ib_sysfs.h>
#include "qib.h"
#include "qib_mad.h"
#define bin_attribute bin_attribute const
#endif

#ifdef IN_IPATHFS
#include <linux/fs_context.h>
#include <linux/namei.h>
#include "qib.h"

#ifndef HAS_LOOKUP_ONE_LEN
#define lookup_one_len(text, parent, bytes) lookup_noperm(&(struct qstr)QSTR_INIT(text, bytes), parent)
#define lookup_one_len_unlocked(text, parent, bytes) lookup_noperm_unlocked(&(struct qstr)QSTR_INIT(text, bytes), parent)
#endif

/* The driver keeps a file alive by never dropping the reference from its lookup. Removal and unmounting now drop only
 * a reference that is marked as kept, so the one is traded for the other. */
#ifdef HAS_PERSISTENT_DENTRIES
#define d_instantiate(dentry, inode) dput(d_make_persistent(dentry, inode))
#endif

#ifndef HAS_KILL_LITTER_SUPER
#define kill_litter_super kill_anon_super
#endif
#endif

/* rdmavt frees the pages of the map of QP numbers that the driver allocates, and it has moved from the page allocator
 * to kmalloc. No header shows that, but rdmavt has by then allocated the page for the driver's reserved QP number. */
#ifdef IN_QP_NUMBERS
#include <linux/seq_file.h>
#include "qib.h"

static inline bool map_is_from_kmalloc(struct rvt_qpn_table *table)
{
	return PageSlab(virt_to_head_page(table->map[QIB_KD_QP / RVT_BITS_PER_PAGE].page));
}

static inline unsigned long take_map_page(struct rvt_qpn_table *table, gfp_t how)
{
	return map_is_from_kmalloc(table) ? (unsigned long)kzalloc(PAGE_SIZE, how) : get_zeroed_page(how);
}

static inline void give_map_page(struct rvt_qpn_table *table, unsigned long page)
{
	map_is_from_kmalloc(table) ? kfree((void *)page) : free_page(page);
}

#undef get_zeroed_page
#undef free_page
#define get_zeroed_page(how) take_map_page(qpt, how)
#define free_page(page) give_map_page(qpt, page)
#endif
