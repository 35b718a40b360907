/* Hints, opening and binding. */
#include "rig.h"

static int ask(struct fi_info *hints, const char *node, const char *service, uint64_t flags, struct fi_info **info) {
    int result = fi_getinfo(API, node, service, flags, hints, info);
    fi_freeinfo(hints);
    return result;
}

void hints_are_met_or_refused(void) {
    struct fi_info *hints, *info;
    (hints = new_hints())->caps = FI_TAGGED;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->av_type = FI_AV_MAP;
    OK(ask(hints, "127.0.0.1", NULL, FI_SOURCE, &info));
    EQUAL(info->caps, FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    EQUAL(info->domain_attr->threading, FI_THREAD_DOMAIN);
    EQUAL(info->domain_attr->av_type, FI_AV_MAP);

    /* MPI libraries give an answer back as their hints. */
    OK(ask(info, NULL, NULL, 0, &info));
    OK(fi_getinfo(API, NULL, NULL, 0, NULL, &info));
    OK(ask(info, NULL, NULL, 0, &info));

    (hints = new_hints())->tx_attr->tclass = FI_TC_LOW_LATENCY;
    hints->src_addr = strdup("ignored");
    hints->src_addrlen = 7;
    OK(ask(hints, "127.0.0.1", NULL, FI_SOURCE | FI_NUMERICHOST, &info));
    EQUAL(info->tx_attr->tclass, FI_TC_UNSPEC);
    EQUAL(ask(new_hints(), "localhost", NULL, FI_SOURCE | FI_NUMERICHOST, &info), -FI_ENODATA);

    (hints = new_hints())->caps = FI_MSG | FI_HMEM;
    EQUAL(ask(hints, NULL, NULL, 0, &info), -FI_ENODATA);
    (hints = new_hints())->tx_attr->inject_size = 1025;
    EQUAL(ask(hints, NULL, NULL, 0, &info), -FI_ENODATA);
    (hints = new_hints())->domain_attr->data_progress = FI_PROGRESS_AUTO;
    OK(ask(hints, NULL, NULL, 0, &info));
    EQUAL(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    /* MPICH asks for whatever this answer has. */
    OK(ask(new_hints(), NULL, NULL, 0, &info));
    EQUAL(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
    (hints = new_hints())->domain_attr->data_progress = 9;
    EQUAL(ask(hints, NULL, NULL, 0, &info), -FI_ENODATA);
    (hints = new_hints())->ep_attr->type = FI_EP_MSG;
    EQUAL(ask(hints, NULL, NULL, 0, &info), -FI_ENODATA);
    (hints = new_hints())->tx_attr->msg_order = FI_ORDER_SAW;
    EQUAL(ask(hints, NULL, NULL, 0, &info), -FI_ENODATA);
    EQUAL(ask(new_hints(), "127.0.0.1", "7000", 0, &info), -FI_ENODATA);
}

void misuse_is_refused(void) {
    struct side *a = open_domain((struct options){0}), *b = open_side((struct options){0});
    char bytes[2048] = {0};
    OK(fi_endpoint(a->domain, a->info, &a->ep, NULL));
    EQUAL(fi_enable(a->ep), -FI_ENOAV);
    EQUAL(fi_ep_bind(a->ep, &b->av->fid, 0), -FI_EDOMAIN);
    OK(fi_ep_bind(a->ep, &a->av->fid, 0));
    EQUAL(fi_enable(a->ep), -FI_ENOCQ);
    OK(fi_ep_bind(a->ep, &a->cq->fid, FI_TRANSMIT | FI_RECV));
    EQUAL(fi_ep_bind(a->ep, &a->cq->fid, FI_RECV), -FI_EINVAL);

    char names[2][NAME_LEN] = {"no address"};
    memcpy(names[1], b->name, NAME_LEN);
    fi_addr_t addresses[2];
    int errors[2];
    EQUAL(fi_av_insert(a->av, names, 2, addresses, FI_SYNC_ERR, errors), 1);
    CHECK(addresses[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL && addresses[1] == 0 && errors[1] == 0);

    EQUAL(fi_send(a->ep, bytes, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_recv(a->ep, bytes, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
    OK(fi_enable(a->ep));
    EQUAL(fi_ep_bind(a->ep, &a->inbound->fid, FI_RECV), -FI_EOPBADSTATE);
    EQUAL(fi_send(a->ep, bytes, 1, NULL, 7, NULL), -FI_EINVAL);
    EQUAL(fi_inject(a->ep, bytes, 1025, 0), -FI_EMSGSIZE);
    EQUAL(fi_sendmsg(a->ep, &(struct fi_msg){0}, FI_FENCE), -FI_EBADFLAGS);
    EQUAL(fi_trecvmsg(a->ep, &(struct fi_msg_tagged){.context = bytes}, FI_CLAIM), -FI_EINVAL);
    EQUAL(fi_recvmsg(a->ep, &(struct fi_msg){0}, FI_PEEK), -FI_EBADFLAGS);
    EQUAL(fi_shutdown(a->ep, 0), -FI_ENOSYS);

    size_t len = 1;
    EQUAL(fi_getname(&a->ep->fid, bytes, &len), -FI_ETOOSMALL);
    EQUAL(len, NAME_LEN);
    EQUAL(fi_close(&a->cq->fid), -FI_EBUSY);
    EQUAL(fi_close(&a->av->fid), -FI_EBUSY);
    EQUAL(fi_close(&a->domain->fid), -FI_EBUSY);
    EQUAL(fi_close(&a->fabric->fid), -FI_EBUSY);
    quiet(a);

    struct fid_eq *events;
    OK(fi_eq_open(a->fabric, &(struct fi_eq_attr){0}, &events, NULL));
    OK(fi_ep_bind(a->ep, &events->fid, 0));
    EQUAL(fi_close(&events->fid), -FI_EBUSY);
    close_endpoint(a);
    OK(fi_close(&events->fid));
}

void no_endpoint_opens(void) {
    struct side *a = open_domain((struct options){0});
    EQUAL(fi_endpoint(a->domain, a->info, &a->ep, NULL), -FI_EINVAL);
}

static fi_addr_t source_of_next(struct side *from, struct side *to) {
    fi_addr_t source;
    ssize_t result;
    RETRY(fi_inject(from->ep, NULL, 0, 0));
    OK(fi_recv(to->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    while ((result = fi_cq_readfrom(to->cq, &(struct fi_cq_tagged_entry){0}, 1, &source)) == -FI_EAGAIN) progress();
    EQUAL(result, 1);
    return source;
}

void sources_follow_the_address_vector(void) {
    struct side *a = open_side((struct options){0}), *b = open_side((struct options){0});
    introduce(a, b->name);
    EQUAL(source_of_next(a, b), FI_ADDR_NOTAVAIL);
    EQUAL(introduce(b, b->name), 0);
    EQUAL(introduce(b, a->name), 1);
    EQUAL(source_of_next(a, b), 1);
    EQUAL(source_of_next(b, b), 0);

    OK(fi_av_remove(b->av, (fi_addr_t[]){0, 1}, 2, 0));
    EQUAL(source_of_next(a, b), FI_ADDR_NOTAVAIL);
    EQUAL(introduce(b, a->name), 0);
    EQUAL(source_of_next(a, b), 0);
    /* The place that was reused leads to its new peer. */
    EQUAL(source_of_next(b, a), 0);

    char name[NAME_LEN], text[200];
    OK(fi_av_lookup(b->av, 0, name, &(size_t){NAME_LEN}));
    OK(memcmp(name, a->name, NAME_LEN));
    CHECK(strstr(fi_av_straddr(b->av, name, text, &(size_t){sizeof text}), "127.0.0.1") && !strstr(text, "nw-"));
}
