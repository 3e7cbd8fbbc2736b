/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * The judge's part of the module. You need not read it, and call nothing in it yourself.
 *
 * A distribution's kernel has no fault injection, no leak detector, no lockdep and no DMA debugging. So these macros
 * come between your code and the kernel. `qibemu learn check` brings its own copy of this file.
 */
#pragma once

void strict_starts(struct chip *chip);
void strict_stops(struct chip *chip);
void strict_has_stopped(struct chip *chip);
void strict_has_written(u32 offset);
void strict_has_returned(int error);
void strict_has_read(struct chip *chip, u32 offset, u64 value);
int strict_has_asked(struct chip *chip, struct query *query, int error);
bool strict_may_sleep(const char *call);
void strict_needs_lock(const char *call);

/* A `call` is its place and its name, as in "10-probe.c:20: kzalloc()". */
bool strict_fails(const char *call);
void *strict_keep(const char *call, void *memory);
void *strict_drop(const void *memory);
void strict_has_released(void);
void strict_has_cancelled(void);
void strict_check_handlers(const char *call, struct pci_dev *pdev);
dma_addr_t strict_map(const char *call, struct device *device, void *bytes, size_t size, enum dma_data_direction way);
enum strict_step { STRICT_FOR_CPU, STRICT_FOR_DEVICE, STRICT_UNMAP };
void strict_hand_over(const char *call, enum strict_step step, struct device *device, dma_addr_t address, size_t size,
		      enum dma_data_direction way);

#ifndef IN_THE_KIT

#define CALL(name) __FILE_NAME__ ":" __stringify(__LINE__) ": " #name "()"

/* The judge makes each of these calls fail in turn. */
#define MAY_FAIL(name, ...) (strict_fails(CALL(name)) ? -EIO : (name)(__VA_ARGS__))
#define MAY_GIVE_NULL(name, ...) (strict_fails(CALL(name)) ? NULL : (name)(__VA_ARGS__))
#define pci_enable_device(...) MAY_FAIL(pci_enable_device, __VA_ARGS__)
#define pcim_enable_device(...) MAY_FAIL(pcim_enable_device, __VA_ARGS__)
#define pci_request_region(...) MAY_FAIL(pci_request_region, __VA_ARGS__)
#define pci_request_regions(...) MAY_FAIL(pci_request_regions, __VA_ARGS__)
#define pci_iomap(...) MAY_GIVE_NULL(pci_iomap, __VA_ARGS__)
#define pci_ioremap_bar(...) MAY_GIVE_NULL(pci_ioremap_bar, __VA_ARGS__)
#define devm_kzalloc(...) MAY_GIVE_NULL(devm_kzalloc, __VA_ARGS__)
#define start_chip(...) MAY_FAIL(start_chip, __VA_ARGS__)
#define pci_alloc_irq_vectors(...) MAY_FAIL(pci_alloc_irq_vectors, __VA_ARGS__)
#define request_irq(...) MAY_FAIL(request_irq, __VA_ARGS__)
#define dma_set_mask_and_coherent(...) MAY_FAIL(dma_set_mask_and_coherent, __VA_ARGS__)
#define ib_register_device(...) MAY_FAIL(ib_register_device, __VA_ARGS__)

/* These too, and the judge notes what they have given until it is given back. */
#define ALLOCATES(name, allocation) strict_keep(CALL(name), strict_fails(CALL(name)) ? NULL : (allocation))
static inline void *strict_kmalloc(size_t size, gfp_t flags) { return kmalloc(size, flags); }
#undef kmalloc
#undef kzalloc
#define kmalloc(size, flags) ALLOCATES(kmalloc, strict_kmalloc(size, flags))
#define kzalloc(size, flags) ALLOCATES(kzalloc, strict_kmalloc(size, (flags) | __GFP_ZERO))
#define kfree(memory) kfree(strict_drop(memory))
#define dma_alloc_coherent(...) ALLOCATES(dma_alloc_coherent, dma_alloc_coherent(__VA_ARGS__))
#define dma_free_coherent(device, size, memory, address) \
	(dma_free_coherent(device, size, strict_drop(memory), address), strict_has_released())
#define _ib_alloc_device(...) (struct ib_device *)ALLOCATES(ib_alloc_device, _ib_alloc_device(__VA_ARGS__))
#define ib_dealloc_device(ibdev) ib_dealloc_device(strict_drop(ibdev))
#define pci_free_irq_vectors(pdev) (strict_check_handlers(CALL(pci_free_irq_vectors), pdev), pci_free_irq_vectors(pdev))
#define cancel_work_sync(work) ({ bool was_pending_ = cancel_work_sync(work); strict_has_cancelled(); was_pending_; })

/* The chip gets a copy of each streaming buffer, as it would on a machine that has to bounce them. */
#undef dma_map_single
#undef dma_unmap_single
#define dma_map_single(...) strict_map(CALL(dma_map_single), __VA_ARGS__)
#define dma_unmap_single(...) strict_hand_over(CALL(dma_unmap_single), STRICT_UNMAP, __VA_ARGS__)
#define dma_sync_single_for_cpu(...) strict_hand_over(CALL(dma_sync_single_for_cpu), STRICT_FOR_CPU, __VA_ARGS__)
#define dma_sync_single_for_device(...) strict_hand_over(CALL(dma_sync_single_for_device), STRICT_FOR_DEVICE, __VA_ARGS__)

#define LOCKED(name, ...) (strict_needs_lock(CALL(name)), (name)(__VA_ARGS__))
#if LESSON >= 13
#define send_smp(...) LOCKED(send_smp, __VA_ARGS__)
#endif
#ifdef KEEPS_QUERIES
#define list_add(...) LOCKED(list_add, __VA_ARGS__)
#define list_add_tail(...) LOCKED(list_add_tail, __VA_ARGS__)
#define list_del(...) LOCKED(list_del, __VA_ARGS__)
#define list_del_init(...) LOCKED(list_del_init, __VA_ARGS__)
#define complete(...) LOCKED(complete, __VA_ARGS__)
#endif

#endif
